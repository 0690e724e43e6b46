/* `troupe pull`: downloads a model, and prints its folder. */
#include "cli/base/alloc.h"
#include "cli/base/console.h"
#include "cli/commands/commands.h"
#include "cli/hub/hub.h"

static bool pull(const struct settings *settings, struct failure *failure)
{
    SCOPED char *folder = hub_update(settings->options.model, failure);
    return folder && console_write_line(folder, failure);
}

const struct command command_pull = {
    .name = "pull",
    .summary = "Download or update a model, and print its folder",
    .details = "Files go to the Hugging Face cache. It honours HF_TOKEN, HF_ENDPOINT, HF_HOME,\n"
               "HF_HUB_CACHE, HF_HUB_OFFLINE and HTTPS_PROXY.",
    .groups = GROUP_GENERAL,
    .run = pull,
};

/* `troupe worker`: serves as one rank of another process's engine. */
#include "cli/base/alloc.h"
#include "cli/base/console.h"
#include "cli/commands/commands.h"
#include "cli/commands/session.h"

static bool work(const struct settings *settings, struct failure *failure)
{
    if (!settings->options.leader)
        return fail_usage(failure, "a worker needs --leader HOST:PORT");
    SCOPED char *folder = session_model_folder(settings, failure);
    if (!folder)
        return false;
    troupe_options options = session_options(settings, folder);
    troupe_error *error;
    troupe_status status = troupe_worker_run(&options, &error);
    console_progress_end();
    return status == TROUPE_OK || session_fail(failure, error);
}

const struct command command_worker = {
    .name = "worker",
    .summary = "Join a leader as one more rank",
    .details =
        "It may start before the leader or after, and ends when the leader does. The leader's\n"
        "settings govern, but for --devices, --threads and --memory-fraction.",
    .groups = GROUP_WORKER | GROUPS_OPENING | GROUP_GENERAL,
    .run = work,
};

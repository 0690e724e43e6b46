/* Checks a name against those of --name. */
#include "cli/server/model_names.h"

#include <string.h>

bool refusal_of_model(struct failure *cause, const char *asked, const struct server *server)
{
    for (size_t i = 0; i < server->names.count; i++) {
        if (strcmp(asked, server->names.strings[i]) == 0)
            return false;
    }
    failure_format(cause, TROUPE_NOT_FOUND, NULL,
                   "the model \"%.200s\" is not served here. This one is \"%s\"", asked,
                   server->name);
    return true;
}

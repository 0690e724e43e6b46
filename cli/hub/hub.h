/* Turns MODEL, a folder or a hub name with an optional @REVISION, into a folder. */
#pragma once

#include "cli/base/failure.h"

enum hub_need {
    NEED_CONFIG,    /* config.json, and the tokenizer if there is one */
    NEED_TOKENIZER, /* the tokenizer and the chat template */
    NEED_WEIGHTS,   /* both, and the weights */
};

/* Both return a path that the caller frees. hub_resolve uses the network only for files that the
 * cache lacks. */
char *hub_resolve(const char *model, enum hub_need need, struct failure *failure);
/* Asks the hub for the revision's newest commit, if the hub can be reached. */
char *hub_update(const char *model, struct failure *failure);

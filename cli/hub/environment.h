/* The settings that huggingface_hub takes from the environment, read the same way. */
#pragma once

#include "cli/base/failure.h"

struct hub_environment {
    char *endpoint; /* without a trailing slash */
    char *cache_folder;
    char *token;           /* or NULL */
    const char *ca_bundle; /* or NULL */
    long timeout_s;        /* applies once the hub has answered; 0 if unset */
    bool is_offline;
};

/* Free it even on failure. */
bool hub_environment_read(struct hub_environment *environment, struct failure *failure);
void hub_environment_free(struct hub_environment *environment);

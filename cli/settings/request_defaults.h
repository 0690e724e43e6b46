/* The parts of a request that flags give. */
#pragma once

#include "cli/settings/settings.h"

/* The request that the flags describe, without an input. Fields that no flag sets are zero. */
troupe_request settings_request(const struct settings *settings);

/* The same as an object of request fields, which has only those that flags set. */
json_t *settings_fields(const struct settings *settings);

/* Replaces the model's sampling defaults with those that flags give. */
void settings_override_sampling(const struct settings *settings, troupe_info *info);

/* Refuses a --stop that a JSON string cannot hold. */
bool settings_check_stop(const struct settings *settings, struct failure *failure);

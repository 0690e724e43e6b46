/* The --config file: a JSON object whose keys are the names of flags. */
#pragma once

#include "cli/settings/settings.h"

/* Sets the flags that the command line has left unset. */
bool config_apply(struct settings *settings, struct failure *failure);

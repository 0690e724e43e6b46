/* The text of --help. The caller frees it. */
#pragma once

#include "cli/settings/settings.h"

/* `commands` ends with NULL. */
char *help_for_program(const struct command *const *commands);
char *help_for_command(const struct command *command);

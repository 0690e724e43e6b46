/* The text of --help. The caller frees it. */
#pragma once

#include "cli/settings/settings.h"

#define MODEL_HELP                                                                      \
    "MODEL is a Hugging Face model folder, or a hub name with an optional @REVISION.\n" \
    "The default is " DEFAULT_MODEL "."

/* Such as "run [MODEL] [PROMPT]". */
char *help_synopsis(const struct command *command);
/* `commands` ends with NULL. */
char *help_for_program(const struct command *const *commands);
char *help_for_command(const struct command *command);

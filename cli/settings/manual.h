/* The man page, in roff. */
#pragma once

#include "cli/settings/settings.h"

/* `commands` ends with NULL. The caller frees the text. */
char *manual_for_program(const struct command *const *commands);

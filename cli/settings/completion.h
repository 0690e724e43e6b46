/* The scripts with which shells complete commands, flags and their values. */
#pragma once

#include "cli/settings/settings.h"

/* `commands` ends with NULL. The caller frees the text. */
char *completion_for_bash(const struct command *const *commands);
char *completion_for_zsh(const struct command *const *commands);
char *completion_for_fish(const struct command *const *commands);

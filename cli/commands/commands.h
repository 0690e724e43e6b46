/* The program's commands, one to a file. */
#pragma once

#include "cli/settings/settings.h"

extern const struct command command_run;
extern const struct command command_batch;
extern const struct command command_tokenize;
extern const struct command command_worker;
extern const struct command command_doctor;
extern const struct command command_pull;
extern const struct command command_bench;
extern const struct command command_serve;

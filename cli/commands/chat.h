/* A conversation on the terminal. */
#pragma once

#include "cli/commands/session.h"

/* Returns at Ctrl-D, or at Ctrl-C while no answer is being written. */
bool chat_run(struct session *session, struct failure *failure);

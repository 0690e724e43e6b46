/* A conversation on the terminal. */
#pragma once

#include "cli/commands/session.h"

/* Adds turns to `messages`, a JSON array. The messages that it starts with are never dropped.
 * Returns at Ctrl-D, or at Ctrl-C while no answer is being written. */
bool chat_run(struct session *session, json_t *messages, struct failure *failure);

/* The names by which requests may ask for the served model. */
#pragma once

#include "cli/server/server.h"

/* Returns true, and fills in `cause`, if the model has no such name. Any thread may call it. */
bool refusal_of_model(struct failure *cause, const char *asked, const struct server *server);

/* Which requests a server answers, and for whom. */
#pragma once

#include "cli/server/connection.h"

/* As in struct connections. */
void routes_screen(struct connection *connection);
void routes_handle(struct connection *connection);

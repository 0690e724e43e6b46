/* Matches requests to routes, and checks their API keys. */
#pragma once

#include "cli/server/server.h"

/* Runs on the event loop, and must respond, now or later. `argument` is what the '*' in the route's
 * path matched, or "". It lasts only for the call. */
typedef void route_fn(struct server *server, struct connection *connection, const char *argument);

/* The callbacks of struct connections. */
void routes_check_headers(struct connection *connection);
void routes_handle(struct connection *connection);
void routes_respond_error(struct connection *connection, const struct http_error *error);

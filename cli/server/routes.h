/* Matches requests to routes, and checks their API keys. */
#pragma once

#include "cli/server/connection.h"

/* The `check_headers` and `handle` callbacks of struct connections. */
void routes_check_headers(struct connection *connection);
void routes_handle(struct connection *connection);

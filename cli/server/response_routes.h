/* The routes that read and delete a stored response. */
#pragma once

#include "cli/server/routes.h"

route_fn response_get, response_delete;

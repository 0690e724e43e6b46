/* Detaches a request from its body, whose JSON tree may be many times larger. */
#pragma once

#include "cli/api/request.h"

/* Copies the strings that still point into the body, and sets `size`. */
void request_detach(struct api_request *parsed);

/* OpenAI's Responses API. */
#pragma once

#include "cli/api/api.h"

extern const struct api responses_api;

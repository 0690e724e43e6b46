/* OpenAI's completions API. */
#pragma once

#include "cli/api/api.h"

extern const struct api completions_api;

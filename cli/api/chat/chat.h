/* OpenAI's chat completions API. */
#pragma once

#include "cli/api/api.h"

extern const struct api chat_api;

/* From a request's input to its tokens and the style of its reply. text/ does the work. */
#pragma once

#include "actors/setting.h"

/* Completes the request but for its grammar, or fills its error if it can never run. */
bool prompt_prepare(const struct setting *setting, struct request *request);

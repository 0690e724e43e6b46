/* Derives a call format from the text that a template writes around sample calls. */
#pragma once

#include "text/reply/calls/sample_calls.h"

/* The format is only a guess until call_format_check has passed it. False if there is no guess.
 * Its texts are in the sampler's arena. It may set the sampler's has_name_in_id. */
bool call_format_learn(struct call_format *format, struct call_sampler *sampler);

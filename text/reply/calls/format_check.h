/* Tests a call format against a template. */
#pragma once

#include "text/reply/calls/sample_calls.h"

/* Whether the reply parser, given this markup, reads awkward sample calls back from the template's
 * own rendering of them, with nothing left over. */
bool call_format_check(const struct reply_markup *markup, const struct call_sampler *sampler);

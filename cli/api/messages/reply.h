/* Writes a reply as a Message, or as the events of its stream. */
#pragma once

#include "cli/api/api.h"

/* The state that the functions below need. The parsed request must own it. */
struct api_state *message_state_create(const troupe_request *request);

reply_plan_fn message_plan_begin;
reply_plan_fn message_plan_delta;
reply_plan_fn message_plan_end;

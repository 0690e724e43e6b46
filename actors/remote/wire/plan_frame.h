/* A step's plan as a frame. A device trusts its plan, and the scheduler trusts the results, so both
 * are checked when they come over a link. */
#pragma once

#include "actors/remote/wire/frames.h"

void plan_post(struct link *link, uint32_t epoch, const struct plan *plan, uint32_t cache_count);
/* The longest frame that a leader may send. */
size_t leader_frame_max_bytes(const struct limits *limits);
/* Reads into the arrays of a step that was made for these limits. */
bool plan_read(const struct frame *frame, const struct limits *limits, uint32_t vocabulary,
               struct plan *plan, struct error *error);
/* Fails if a result has a token that no device could give for its sample. */
bool plan_results_check(const struct plan *plan, const struct plan_result *results,
                        uint32_t drawable_tokens, struct error *error);

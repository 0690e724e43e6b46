/* A step's plan as a frame. A device trusts its plan, so one from a link is checked in full. */
#pragma once

#include "actors/remote/wire/frames.h"

void plan_post(struct link *link, uint32_t epoch, const struct plan *plan, uint32_t cache_count);
/* The longest frame that a leader may send. */
size_t leader_frame_max_bytes(const struct limits *limits);
/* Reads into the arrays of a step that was made for these limits. */
bool plan_read(const struct frame *frame, const struct limits *limits, uint32_t vocabulary,
               struct plan *plan, struct error *error);

/* Makes the events that the host reads, each in one allocation. These return NULL if memory ran
 * out, and leave the id and user_data for the caller to set. */
#pragma once

#include "actors/detokenizer/output_buffer.h"
#include "runtime/error.h"

troupe_event *event_new_started(const troupe_allocator *allocator, const struct buffer *prompt);
troupe_event *event_new_output(const troupe_allocator *allocator, troupe_event_kind kind,
                               const struct output_buffer *output);

troupe_event *event_new_finished(const troupe_allocator *allocator);
/* Fills a FINISHED event, which cannot fail. `error` may be NULL. */
void event_finish(troupe_event *event, troupe_usage usage, troupe_timing timing,
                  const struct error *error);

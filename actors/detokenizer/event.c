/* An event and all that it points to, laid out in one block. */
#include "actors/detokenizer/event.h"

#include <string.h>

#include "runtime/host_buffer.h"

struct finished_event {
    troupe_event event;
    troupe_usage usage;
    troupe_timing timing;
    struct public_error error;
};

static troupe_event *event_new(const troupe_allocator *allocator, troupe_event_kind kind,
                               size_t size)
{
    troupe_event *event = host_buffer_new(allocator, size);
    if (event)
        event->kind = kind;
    return event;
}

troupe_event *event_new_started(const troupe_allocator *allocator, const struct buffer *prompt)
{
    troupe_event *event = event_new(allocator, TROUPE_EVENT_STARTED, sizeof *event + prompt->size);
    if (event) {
        event->prompt_tokens = memcpy(event + 1, prompt->bytes, prompt->size);
        event->prompt_token_count = prompt->size / sizeof *event->prompt_tokens;
    }
    return event;
}

troupe_event *event_new_output(const troupe_allocator *allocator, troupe_event_kind kind,
                               const struct output_buffer *output)
{
    troupe_event *event =
        event_new(allocator, kind, sizeof *event + output_buffer_packed_bytes(output));
    if (event)
        event->output = output_buffer_pack(output, event + 1);
    return event;
}

troupe_event *event_new_finished(const troupe_allocator *allocator)
{
    return event_new(allocator, TROUPE_EVENT_FINISHED, sizeof(struct finished_event));
}

void event_finish(troupe_event *event, troupe_usage usage, troupe_timing timing,
                  const struct error *error)
{
    struct finished_event *finished = (struct finished_event *)event;
    finished->usage = usage;
    finished->timing = timing;
    event->timing = &finished->timing;
    event->usage = &finished->usage;
    event->error = error ? public_error_fill(&finished->error, error) : NULL;
}

void troupe_event_release(troupe_event *event)
{
    host_buffer_free(event);
}

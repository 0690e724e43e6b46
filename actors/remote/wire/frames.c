/* Reads and writes the small frames, trusting neither their size nor their text. */
#include "actors/remote/wire/frames.h"

#include <string.h>

#include "runtime/integer.h"

enum {
    MAX_FRAMES_AT_ONCE = 64,
};

_Static_assert(sizeof(struct join) <= FRAME_SMALL_BYTES &&
                   sizeof(struct welcome) <= FRAME_SMALL_BYTES &&
                   (int)ERROR_MESSAGE_BYTES <= FRAME_SMALL_BYTES,
               "small frames are small");

bool frame_reject(const struct frame *frame, struct error *error)
{
    return error_set(error, TROUPE_CORRUPT, "a frame of kind %u and %u bytes was not expected",
                     frame->header.kind, frame->header.size);
}

bool frame_read(const struct frame *frame, void *into, size_t size, struct error *error)
{
    if (frame->header.size != size)
        return frame_reject(frame, error);
    memcpy(into, frame->bytes, size);
    return true;
}

void frame_text_clean(char *text, size_t size)
{
    text[size - 1] = '\0';
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == '\x7F')
            *text = '?';
    }
}

void close_frame_post(struct link *link, const struct error *error)
{
    link_post(link, FRAME_CLOSE, error->status, error->message, strlen(error->message));
}

void close_frame_post_to_lost_leader(struct link *link, const struct error *error)
{
    struct error reason = *error;
    error_prepend(&reason, "it left: the leader");
    close_frame_post(link, &reason);
}

void text_frame_read(const struct frame *frame, struct error *error)
{
    error_format(error, MIN(frame->header.tag, TROUPE_SYSTEM), NULL, "%.*s",
                 (int)MIN(frame->header.size, ERROR_MESSAGE_BYTES), frame->bytes);
    frame_text_clean(error->message, sizeof error->message);
}

void transport_failure_post(struct link *link, uint32_t epoch,
                            const struct error *transport_failure)
{
    uint32_t status = transport_failure->status;
    struct iovec parts[] = {
        {&status, sizeof status},
        {(void *)transport_failure->message, strlen(transport_failure->message)}};
    link_post_parts(link, FRAME_TRANSPORT_FAILED, epoch, parts, COUNT_OF(parts));
}

bool transport_failure_read(const struct frame *frame, struct error *transport_failure,
                            struct error *error)
{
    uint32_t status;
    if (frame->header.size < sizeof status)
        return frame_reject(frame, error);
    memcpy(&status, frame->bytes, sizeof status);
    struct frame text = {{FRAME_TRANSPORT_FAILED,
                          status == TROUPE_NOT_FOUND ? status : TROUPE_DEVICE,
                          frame->header.size - sizeof status},
                         frame->bytes + sizeof status};
    text_frame_read(&text, transport_failure);
    return true;
}

bool welcome_check(const struct welcome *welcome, struct error *error)
{
    const struct rank_config *rank_config = &welcome->rank_config;
    return (welcome->global_rank < ENGINE_MAX_RANKS && rank_config->ranks - 1 < ENGINE_MAX_RANKS &&
            rank_config->dtype <= DTYPE_LAST && rank_config->transport <= TRANSPORT_HOST &&
            rank_config->ranks_per_device > 0 && rank_config->drawable_tokens > 0 &&
            rank_config->limits.max_context > 0 && welcome->silence_ns > 0 &&
            limits_are_valid(&rank_config->limits)) ||
           error_set(error, TROUPE_CORRUPT, "the leader's settings are out of bounds");
}

size_t rank_frame_max_bytes(const struct device_limits *limits)
{
    return MAX(limits->max_samples * sizeof(struct plan_result) + sizeof(uint32_t),
               FRAME_ALL_REDUCE_VALUES * sizeof(float));
}

bool frames_handle(struct link *link, size_t max_bytes, frame_fn *handle, void *context,
                   struct error *error)
{
    for (int i = 0; i < MAX_FRAMES_AT_ONCE; i++) {
        struct frame frame;
        enum link_status status = link_take(link, max_bytes, &frame, error);
        if (status != LINK_FRAME)
            return status == LINK_NO_FRAME;
        if (!handle(context, &frame, error))
            return false;
    }
    return true;
}

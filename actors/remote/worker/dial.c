/* Connects, proves the key, and has the leader prove it too. */
#include "actors/remote/worker/dial.h"

#include <string.h>

#include "runtime/address.h"
#include "runtime/clock.h"
#include "runtime/integer.h"

#define DIAL_TIMEOUT_NS (3 * NS_PER_S)
#define PROGRESS_NS (200 * NS_PER_MS)

bool dial_check_cancel(const struct progress *progress, struct error *error)
{
    return !progress->report || progress->report(progress->context, "joining", 0, 0) ||
           error_set(error, TROUPE_CANCELLED, "the worker was stopped");
}

/* Fails if the frame is a CLOSE. */
static bool frame_await(struct link *link, size_t max_bytes, const struct progress *progress,
                        struct frame *frame, struct error *error)
{
    uint64_t deadline_ns = clock_now_ns() + DIAL_TIMEOUT_NS;
    for (enum link_status status;
         (status = link_take(link, max_bytes, frame, error)) != LINK_FRAME;) {
        if (status == LINK_BROKEN || !dial_check_cancel(progress, error))
            return false;
        if (clock_now_ns() >= deadline_ns)
            return error_set(error, TROUPE_TIMEOUT, "it does not answer");
        link_flush(link);
        struct pollfd interest = link_pollfd(link);
        descriptors_wait(&interest, 1, MIN(deadline_ns, clock_now_ns() + PROGRESS_NS));
    }
    if (frame->header.kind != FRAME_CLOSE)
        return true;
    text_frame_read(frame, error);
    if (error->status == TROUPE_OK || error->status == TROUPE_CANCELLED)
        error->status = TROUPE_STOPPED;
    return false;
}

bool snapshot_await(struct link *link, struct buffer *snapshot, struct error *error)
{
    struct frame frame;
    if (!frame_await(link, UINT32_MAX, &(struct progress){0}, &frame, error))
        return false;
    if (frame.header.kind != FRAME_SNAPSHOT)
        return frame_reject(&frame, error);
    return buffer_append(snapshot, frame.bytes, frame.header.size) || error_no_memory(error);
}

static bool welcome_read(const struct frame *frame, struct welcome *welcome, struct error *error)
{
    return frame->header.kind == FRAME_WELCOME ? frame_read(frame, welcome, sizeof *welcome, error)
                                               : frame_reject(frame, error);
}

bool welcome_await(struct link *link, const struct progress *progress, struct welcome *welcome,
                   struct error *error)
{
    struct frame frame;
    return frame_await(link, FRAME_SMALL_BYTES, progress, &frame, error) &&
           welcome_read(&frame, welcome, error);
}

static bool keys_agree(const struct dial *dial, struct link *link, struct error *error)
{
    struct frame frame;
    struct handshake handshake;
    if (!frame_await(link, FRAME_SMALL_BYTES, &dial->progress, &frame, error)) {
        if (error->status == TROUPE_CORRUPT)
            error_format(error, TROUPE_CORRUPT, NULL, "it does not speak Troupe's protocol");
        return false;
    }
    return handshake_join(&handshake, &dial->key, link, &frame, dial->join, error) &&
           frame_await(link, FRAME_SMALL_BYTES, &dial->progress, &frame, error) &&
           handshake_finish(&handshake, &dial->key, link, &frame, error);
}

static enum dial_outcome outcome_of(troupe_status status)
{
    if (status == TROUPE_NOT_FOUND)
        return DIAL_NO_LEADER;
    bool is_lasting = status == TROUPE_INVALID || status == TROUPE_UNSUPPORTED ||
                      status == TROUPE_CORRUPT || status == TROUPE_NO_MEMORY ||
                      status == TROUPE_CANCELLED;
    return is_lasting ? DIAL_REFUSED : DIAL_UNANSWERED;
}

enum dial_outcome dial_try(struct dial *dial, struct link *link, struct welcome *welcome,
                           struct error *error)
{
    int fd;
    if (!address_connect(dial->leader, !dial->key.is_set, DIAL_TIMEOUT_NS, &fd, error)) {
        if (error->status == TROUPE_INVALID)
            cluster_key_explain(error);
        return outcome_of(error->status);
    }
    link_open(link, fd, dial->allocator);
    bool has_keys = keys_agree(dial, link, error);
    struct frame frame;
    bool is_answered =
        has_keys && frame_await(link, OVERRIDES_MAX_BYTES, &dial->progress, &frame, error);
    if (is_answered && frame.header.kind == FRAME_OVERRIDES) {
        *(char *)mempcpy(dial->overrides, frame.bytes, frame.header.size) = '\0';
        link_close(link);
        error_format(error, TROUPE_BUSY, NULL,
                     "%s has another --model-config, which now applies here too", dial->leader);
        return DIAL_OVERRIDDEN;
    }
    if (is_answered && welcome_read(&frame, welcome, error))
        return DIAL_WELCOMED;
    link_close(link);
    error_prepend(error, "joining %s", dial->leader);
    enum dial_outcome outcome = outcome_of(error->status);
    bool is_in_handshake = !has_keys && error->status != TROUPE_CANCELLED;
    return outcome == DIAL_REFUSED && is_in_handshake ? DIAL_BAD_HANDSHAKE : outcome;
}

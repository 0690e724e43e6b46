/* Reads frames with no trust in their size or their text. */
#include "actors/link/frames.h"

#include <string.h>

#include "runtime/integer.h"

enum {
    FRAMES_IN_A_TURN = 64,
};

_Static_assert(sizeof(struct join) <= FRAME_SMALL_BYTES &&
                   sizeof(struct welcome) <= FRAME_SMALL_BYTES &&
                   (int)ERROR_MESSAGE_BYTES <= FRAME_SMALL_BYTES,
               "small frames are small");

bool frame_refuse(const struct frame *frame, struct error *error)
{
    return error_set(error, TROUPE_CORRUPT, "a frame of kind %u and %u bytes came out of place",
                     frame->header.kind, frame->header.size);
}

bool frame_read(const struct frame *frame, void *into, size_t size, struct error *error)
{
    if (frame->header.size != size)
        return frame_refuse(frame, error);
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

void farewell_post(struct link *link, const struct error *error)
{
    link_post(link, FRAME_FAREWELL, error->status, error->message, strlen(error->message));
}

void farewell_read(const struct frame *frame, struct error *error)
{
    error_format(error, MIN(frame->header.tag, TROUPE_SYSTEM), NULL, "%.*s",
                 (int)MIN(frame->header.size, ERROR_MESSAGE_BYTES), frame->bytes);
    frame_text_clean(error->message, sizeof error->message);
}

bool frames_hear(struct link *link, size_t max_bytes, frame_fn *hear, void *context,
                 struct error *error)
{
    for (int i = 0; i < FRAMES_IN_A_TURN; i++) {
        struct frame frame;
        enum link_news news = link_take(link, max_bytes, &frame, error);
        if (news != LINK_FRAME)
            return news == LINK_QUIET;
        if (!hear(context, &frame, error))
            return false;
    }
    return true;
}

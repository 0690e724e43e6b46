/* Fills a pinned buffer with several threads. One alone would spend its time on page faults, and
 * leave the bus mostly idle. */
#include "kernels/cuda/upload.h"

#include <string.h>

#include "runtime/integer.h"
#include "runtime/thread.h"

enum {
    MAX_PIECES = 8,
    LEAST_PIECE_BYTES = 2 << 20, /* less does not pay for a thread */
};

struct piece {
    char *target;
    const char *source;
    size_t size;
    pthread_t thread;
    bool has_thread;
};

static void *piece_copy(void *argument)
{
    const struct piece *piece = argument;
    memcpy(piece->target, piece->source, piece->size);
    return NULL;
}

/* The caller copies the last piece, and any for which no thread can be had. */
static void bytes_copy(char *target, const char *source, size_t size)
{
    struct piece pieces[MAX_PIECES];
    size_t piece_bytes = MAX(divide_up(size, MAX_PIECES), LEAST_PIECE_BYTES);
    size_t count = divide_up(size, piece_bytes);
    for (size_t i = 0; i < count; i++) {
        size_t at = i * piece_bytes;
        struct piece *piece = &pieces[i];
        *piece = (struct piece){target + at, source + at, .size = MIN(piece_bytes, size - at)};
        struct error ignored;
        piece->has_thread = i + 1 < count && thread_start(&piece->thread, "troupe-upload",
                                                          piece_copy, piece, &ignored);
        if (!piece->has_thread)
            piece_copy(piece);
    }
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].has_thread)
            pthread_join(pieces[i].thread, NULL);
    }
}

const void *upload_send(struct upload *upload, cudaStream_t stream, const void *bytes, size_t size)
{
    uint32_t turn = upload->count++ % UPLOAD_BUFFERS;
    cudaEventSynchronize(upload->copied[turn]);
    bytes_copy(upload->pinned[turn], bytes, size);
    cudaMemcpyAsync(upload->landing, upload->pinned[turn], size, cudaMemcpyHostToDevice, stream);
    cudaEventRecord(upload->copied[turn], stream);
    return upload->landing;
}

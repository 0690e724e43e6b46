/* Fills a pinned buffer with several threads. One alone would leave the bus mostly idle. */
#include "kernels/cuda/weights/upload.h"

#include <string.h>

#include "runtime/integer.h"
#include "runtime/thread.h"

enum {
    MAX_PIECES = 8,
    LEAST_PIECE_BYTES = 2 << 20, /* less does not pay for a thread */
};

struct piece {
    char *target;
    struct stretch source;
    pthread_t thread;
    bool has_thread;
};

static void *piece_copy(void *argument)
{
    const struct piece *piece = argument;
    const struct stretch *source = &piece->source;
    for (size_t done = 0, size; done < source->bytes; done += size) {
        size_t row = (source->first_byte + done) / source->row_bytes;
        size_t at = (source->first_byte + done) % source->row_bytes;
        size = MIN(source->row_bytes - at, source->bytes - done);
        memcpy(piece->target + done, source->rows + row * source->stride_bytes + at, size);
    }
    return NULL;
}

/* The caller copies the last piece, and any for which no thread can be had. */
static void stretch_copy(char *target, struct stretch source)
{
    size_t size = source.bytes;
    struct piece pieces[MAX_PIECES];
    size_t piece_bytes = MAX(divide_up(size, MAX_PIECES), LEAST_PIECE_BYTES);
    size_t count = divide_up(size, piece_bytes);
    for (size_t i = 0; i < count; i++) {
        size_t at = i * piece_bytes;
        struct piece *piece = &pieces[i];
        *piece = (struct piece){target + at, .source = source};
        piece->source.first_byte += at;
        piece->source.bytes = MIN(piece_bytes, size - at);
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

void upload_send(struct upload *upload, cudaStream_t stream, void *target, struct stretch stretch)
{
    struct stretch part = stretch;
    for (size_t done = 0; done < stretch.bytes; done += part.bytes) {
        part.first_byte = stretch.first_byte + done;
        part.bytes = MIN(stretch.bytes - done, upload->bytes);
        uint32_t turn = upload->count++ % UPLOAD_BUFFERS;
        cudaEventSynchronize(upload->copied[turn]);
        stretch_copy(upload->pinned[turn], part);
        cudaMemcpyAsync((char *)target + done, upload->pinned[turn], part.bytes,
                        cudaMemcpyHostToDevice, stream);
        cudaEventRecord(upload->copied[turn], stream);
    }
}

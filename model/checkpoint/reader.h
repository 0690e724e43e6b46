/* Reads weights from their files into memory, one at a time, for a device to take.
 *
 * A device that computes on plain matrices as they are stored gets them in memory that outlasts the
 * load. Everything else passes through a staging buffer, which holds one weight.
 *
 * A device never sees how a fused tensor is arranged: interleaved parts are separated, and
 * transposed ones are turned. */
#pragma once

#include "kernels/device.h"
#include "runtime/pages.h"

struct reader_config {
    const struct program_weight *weights;
    size_t weight_count;
    struct pages *kept; /* for the reader to allocate and the caller to free; NULL to keep none */
    bool checks_stamps; /* a read fails if its file has changed in any way since it was opened */
};

struct reader {
    struct reader_config config;
    struct pages staging;
    size_t kept_bytes; /* so far */
    uint32_t threads;
    uint64_t digest; /* of every byte so far. Never 0, and the same whatever is kept */
};

bool reader_open(struct reader *reader, struct reader_config config, struct error *error);
/* Accepts a zeroed reader. */
void reader_close(struct reader *reader);
/* Gives a source whose tensors point at their bytes. Call it once for each weight, in order. */
bool reader_read(struct reader *reader, size_t index, struct weight_source *source,
                 struct error *error);

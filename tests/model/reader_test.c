/* A shard of a tensor comes out of its file whole, in every format and on any number of threads. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/draw.h"
#include "model/checkpoint/reader.h"
#include "model/checkpoint/safetensors.h"
#include "runtime/integer.h"
#include "tests/model/fixture.h"

enum {
    FILE_BYTES = 5 << 20, /* several threads' worth */
    START = 13,           /* of the tensor in the file */
    LONG_SIDE = 20000,    /* so that some shards leave gaps that are worth skipping */
    SHORT_SIDE = 64,
};

static uint8_t bytes[FILE_BYTES];
static struct path path;
static struct snapshot_entry entry;
static struct error error;

static void file_make(void)
{
    for (size_t i = 0; i < sizeof bytes; i += sizeof(uint64_t))
        memcpy(bytes + i, &(uint64_t){draw_bits(1, i)}, sizeof(uint64_t));
    folder = folder_create();
    folder_write(&folder, "tensor", bytes, sizeof bytes);
    path = fixture_path("tensor");
    cr_assert(file_open(&entry.file, path.text, &error));
}

TestSuite(reader, .timeout = 60, .init = file_make, .fini = fixture_reset);

static struct tensor shard_draw(uint64_t seed)
{
    uint32_t rows = seed % 2 ? LONG_SIDE : SHORT_SIDE;
    uint32_t columns = seed % 2 ? SHORT_SIDE : LONG_SIDE;
    uint32_t row = seed < 2 ? 0 : draw_bits(seed, 0) % rows;
    uint32_t column = seed < 2 ? 0 : draw_bits(seed, 1) % columns;
    return (struct tensor){
        .rows = seed < 2 ? rows : 1 + draw_bits(seed, 2) % (rows - row),
        .columns = seed < 2 ? columns : 1 + draw_bits(seed, 3) % (columns - column),
        .stride = columns,
        .first = (uint64_t)row * columns + column,
    };
}

static struct tensor tensor_read(struct reader *reader, struct tensor tensor, uint32_t threads)
{
    struct program_weight listed = {.source = {WEIGHT_MATRIX, 1, .parts = {tensor}}};
    struct weight_source source;
    cr_assert(reader_open(reader, (struct reader_config){&listed, .weight_count = 1}, &error));
    reader->threads = threads;
    cr_assert(reader_read(reader, 0, &source, &error), "%s", error.message);
    return source.parts[0];
}

Test(reader, a_plain_shard_has_its_rows_and_one_digest)
{
    struct stored_tensor stored = {&entry, START, .end = START + 4 * LONG_SIDE * SHORT_SIDE};
    for (uint64_t seed = 0; seed < 20; seed++) {
        struct tensor shard = shard_draw(seed);
        shard.data = &stored;
        struct reader readers[2];
        tensor_read(&readers[0], shard, 1);
        struct tensor read = tensor_read(&readers[1], shard, 3);
        cr_assert_eq(readers[0].digest, readers[1].digest);
        bool is_equal = true;
        for (size_t row = 0; row < shard.rows; row++)
            is_equal &= memcmp((const float *)read.data + row * tensor_stride(&read),
                               bytes + START + 4 * (shard.first + row * shard.stride),
                               shard.columns * sizeof(float)) == 0;
        cr_assert(is_equal, "seed %lu", (unsigned long)seed);
        reader_close(&readers[0]);
        reader_close(&readers[1]);
    }
}

Test(reader, a_quantized_shard_has_all_its_codes)
{
    for (uint64_t seed = 0; seed < 60; seed++) {
        enum packing packing = PACKING_FP8 + seed % 3;
        size_t size = LONG_SIDE * SHORT_SIDE / (packing == PACKING_FP8 ? 1 : 2);
        struct stored_tensor stored = {&entry, START, .end = START + size};
        struct tensor shard = shard_draw(seed);
        struct quantized whole = {packing, LONG_SIDE * SHORT_SIDE / shard.stride, shard.stride,
                                  .codes = bytes + START};
        shard.quantized = whole;
        shard.quantized.codes = (const void *)&stored;
        struct reader reader;
        struct tensor read = tensor_read(&reader, shard, 2);
        bool is_equal = true;
        for (uint32_t i = 0; i < read.rows * read.columns; i++) {
            uint32_t row = tensor_first_row(&read) + i / read.columns;
            uint32_t column = tensor_first_column(&read) + i % read.columns;
            is_equal &=
                quantized_code(&read.quantized, row, column) == quantized_code(&whole, row, column);
        }
        cr_assert(is_equal && read.first == shard.first, "seed %lu", (unsigned long)seed);
        reader_close(&reader);
    }
}

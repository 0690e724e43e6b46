/* However a checkpoint fuses, stacks, interleaves or transposes a weight, a device gets each part's
 * shard as an ordinary matrix. */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model/checkpoint/binding.h"
#include "model/checkpoint/reader.h"
#include "model/state.h"
#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "tests/model/fixture.h"

enum {
    DATA_BYTES = 16 << 20,
    EXPERTS = 3,
    GROUP = 32,
    BLOCK_ROWS = 48, /* of FP8, so that blocks span two parts */
};

static uint8_t data[DATA_BYTES]; /* the file's tensors, which are random bits */
static size_t data_bytes;
static json_t *header;
static struct arena arena = {.allocator = &allocator_system};
static struct snapshot snapshot;
static struct checkpoint checkpoint;
static struct error error;

static void suite_init(void)
{
    for (size_t i = 0; i < sizeof data; i += sizeof(uint64_t))
        memcpy(data + i, &(uint64_t){draw_bits(2, i)}, sizeof(uint64_t));
    folder = folder_create();
    header = json_object();
}

static void file_close(void)
{
    checkpoint_close(&checkpoint);
    snapshot_close(&snapshot);
    arena_free(&arena);
    json_object_clear(header);
    data_bytes = 0;
}

static void suite_fini(void)
{
    file_close();
    json_decref(header);
    fixture_reset();
}

TestSuite(binding, .timeout = 60, .init = suite_init, .fini = suite_fini);

/* Returns the bytes of the tensor, or in a stack those of one expert. */
static uint8_t *tensor_add(const struct fused_tensor *fused, const char *suffix, const char *type,
                           uint32_t rows, uint32_t columns, uint32_t block)
{
    const uint32_t sizes[] = {fused->experts, rows, columns, block};
    size_t bytes = strstr(type, "32") ? 4 : strstr(type, "16") ? 2 : 1;
    json_t *shape = json_array();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (sizes[i])
            json_array_append_new(shape, json_integer(sizes[i]));
        bytes *= MAX(sizes[i], 1);
    }
    char name[64];
    snprintf(name, sizeof name, "%s%s", fused->module, suffix);
    json_int_t begin = (json_int_t)data_bytes;
    data_bytes += bytes;
    cr_assert_leq(data_bytes, sizeof data);
    json_object_set_new(header, name,
                        json_pack("{ss so s[II]}", "dtype", type, "shape", shape, "data_offsets",
                                  begin, (json_int_t)data_bytes));
    return data + begin + bytes / MAX(fused->experts, 1) * fused->expert;
}

static void file_write_and_open(void)
{
    char *text = json_dumps(header, JSON_COMPACT);
    uint64_t size = strlen(text);
    FILE *file = fopen(fixture_path("model.safetensors").text, "wb");
    cr_assert(file && fwrite(&size, sizeof size, 1, file) && fwrite(text, size, 1, file) &&
              fwrite(data, data_bytes, 1, file) && fclose(file) == 0);
    free(text);
    cr_assert(snapshot_init(&snapshot, folder.text, &arena, &error) &&
                  checkpoint_open(&checkpoint, &snapshot, "model.safetensors", &error),
              "%s", error.message);
}

static struct quantization quantization_of(enum packing packing)
{
    return (struct quantization){packing, packing == PACKING_FP8 ? BLOCK_ROWS : 1, GROUP,
                                 .has_zero_points = true};
}

/* Adds a quantized matrix under its published names. */
static struct quantized quantized_add(const struct fused_tensor *fused, enum packing packing,
                                      uint32_t rows, uint32_t columns)
{
    struct quantized q = {packing, rows,
                          columns, quantization_of(packing).group_rows,
                          GROUP,   .scale_dtype = DTYPE_FLOAT16};
    uint32_t groups = columns / GROUP;
    if (packing == PACKING_FP8) {
        q.codes = tensor_add(fused, fused->experts ? "" : ".weight", "F8_E4M3", rows, columns, 0);
        q.scales = tensor_add(fused, fused->experts ? "_scale_inv" : ".weight_scale_inv", "F16",
                              divide_up(rows, BLOCK_ROWS), groups, 0);
    } else if (packing == PACKING_MXFP4) {
        q.codes = tensor_add(fused, "_blocks", "U8", rows, groups, GROUP / 2);
        q.scales = tensor_add(fused, "_scales", "U8", rows, groups, 0);
    } else if (packing == PACKING_INT4) {
        q.codes = tensor_add(fused, ".weight_packed", "I32", rows, columns / 8, 0);
        q.scales = tensor_add(fused, ".weight_scale", "F16", rows, groups, 0);
        q.zeros = tensor_add(fused, ".weight_zero_point", "I32", divide_up(rows, 8), groups, 0);
    } else {
        q.codes = packing == PACKING_AWQ
                      ? tensor_add(fused, ".qweight", "I32", columns, rows / 8, 0)
                      : tensor_add(fused, ".qweight", "I32", columns / 8, rows, 0);
        q.scales = tensor_add(fused, ".scales", "F16", groups, rows, 0);
        q.zeros = tensor_add(fused, ".qzeros", "I32", groups, rows / 8, 0);
    }
    return q;
}

/* A fused weight, and the tensors that hold it. */
struct sample {
    struct program_weight weight;
    uint32_t rows; /* of all parts */
    uint32_t columns;
    enum dtype dtype;
    struct quantized quantized;
    const uint8_t *plain;
    const uint8_t *bias;
};

static void sample_add(struct sample *sample, enum packing packing)
{
    const struct fused_tensor *fused = &sample->weight.fused;
    uint32_t rows = sample->rows = weight_outputs(&sample->weight.source);
    uint32_t columns = sample->columns = sample->weight.source.parts[0].columns;
    const char *type = sample->dtype == DTYPE_FLOAT32 ? "F32" : "BF16";
    bool is_parameter = packing == PACKING_MXFP4 || (fused->experts && packing <= PACKING_FP8);
    sample->bias = tensor_add(fused, is_parameter ? "_bias" : ".bias", type, 0, rows, 0);
    if (packing != PACKING_NONE)
        sample->quantized = quantized_add(fused, packing, rows, columns);
    else
        sample->plain = tensor_add(fused, is_parameter ? "" : ".weight", type,
                                   fused->is_interleaved ? columns : rows,
                                   fused->is_interleaved ? rows : columns, 0);
}

static uint32_t draw_below(uint64_t *seed, uint32_t limit)
{
    return draw_bits(3, (*seed)++) % limit;
}

static struct sample sample_draw(uint64_t *seed, enum packing packing)
{
    struct sample sample = {.weight = {.modules = {"apart"}, .fused.module = "fused"}};
    struct fused_tensor *fused = &sample.weight.fused;
    struct weight_source *source = &sample.weight.source;
    fused->experts = draw_below(seed, 2) * EXPERTS;
    fused->expert = fused->experts ? draw_below(seed, EXPERTS) : 0;
    fused->is_interleaved =
        (packing == PACKING_NONE || packing == PACKING_MXFP4) && draw_below(seed, 3);
    *source = (struct weight_source){WEIGHT_MATRIX, 1 + draw_below(seed, WEIGHT_MAX_PARTS),
                                     draw_below(seed, 2), .is_expert = true};
    uint32_t unit = packing == PACKING_AWQ || packing == PACKING_GPTQ ? 8 : 1;
    uint32_t columns = GROUP * (1 + draw_below(seed, 6));
    for (uint32_t i = 0, rows = 0; i < source->part_count; i++) {
        if (i == 0 || !fused->is_interleaved)
            rows = unit * (1 + draw_below(seed, 160 / unit));
        source->parts[i] = (struct tensor){.rows = rows, .columns = columns};
        source->biases[i] = (struct tensor){.rows = 1, .columns = rows};
    }
    sample.dtype = draw_below(seed, 2) ? DTYPE_FLOAT32 : DTYPE_BFLOAT16;
    sample_add(&sample, packing);
    return sample;
}

static struct range range_draw(uint64_t *seed, uint32_t size)
{
    if (draw_below(seed, 3) == 0)
        return (struct range){0, size};
    uint32_t first = draw_below(seed, size);
    return (struct range){first, 1 + draw_below(seed, size - first)};
}

static void tensor_cut(struct tensor *tensor, struct range rows, struct range columns)
{
    tensor->stride = tensor_stride(tensor);
    tensor->first += (uint64_t)rows.first * tensor->stride + columns.first;
    tensor->rows = rows.count;
    tensor->columns = columns.count;
}

static uint32_t fused_row(const struct sample *sample, uint32_t part, uint32_t row)
{
    const struct weight_source *source = &sample->weight.source;
    if (sample->weight.fused.is_interleaved)
        return row * source->part_count + part;
    while (part-- > 0)
        row += source->parts[part].rows;
    return row;
}

static float stored_value(const struct sample *sample, size_t row, size_t column)
{
    if (!sample->plain)
        return quantized_weight(&sample->quantized, row, column);
    return dtype_read(sample->dtype, sample->plain,
                      sample->weight.fused.is_interleaved ? column * sample->rows + row
                                                          : row * sample->columns + column);
}

static float received_value(const struct tensor *tensor, uint32_t row, uint32_t column)
{
    if (tensor->data)
        return dtype_read(tensor->dtype, tensor->data,
                          (size_t)row * tensor_stride(tensor) + column);
    return quantized_weight(&tensor->quantized, tensor_first_row(tensor) + row,
                            tensor_first_column(tensor) + column);
}

static bool values_match(float a, float b)
{
    return a == b || (isnan(a) && isnan(b));
}

static bool part_matches(const struct sample *sample, const struct weight_source *received,
                         uint32_t part, struct range rows, struct range columns)
{
    bool matches = true;
    for (uint32_t i = 0; i < rows.count; i++) {
        uint32_t row = fused_row(sample, part, rows.first + i);
        for (uint32_t j = 0; j < columns.count; j++)
            matches &= values_match(received_value(&received->parts[part], i, j),
                                    stored_value(sample, row, columns.first + j));
        if (sample->weight.source.has_bias)
            matches &= values_match(received_value(&received->biases[part], 0, i),
                                    dtype_read(sample->dtype, sample->bias, row));
    }
    return matches;
}

static struct program_weight weight_find(struct program_weight weight, enum packing packing)
{
    struct quantization quantization = quantization_of(packing);
    cr_assert(binding_find(&weight, &checkpoint, &quantization, &error), "%s", error.message);
    return weight;
}

static struct weight_source weight_read(struct reader *reader, const struct program_weight *weight,
                                        struct pages *kept)
{
    struct weight_source source;
    cr_assert(reader_open(reader, (struct reader_config){weight, 1, .kept = kept}, &error));
    reader->threads = 3;
    cr_assert(reader_read(reader, 0, &source, &error), "%s", error.message);
    return source;
}

Test(binding, any_shard_of_any_fused_tensor_arrives_as_its_own_matrix)
{
    for (uint64_t round = 0; round < 360; round++) {
        uint64_t seed = round << 8;
        enum packing packing = round % (PACKING_MXFP4 + 1);
        struct sample sample = sample_draw(&seed, packing);
        file_write_and_open();
        struct program_weight weight = weight_find(sample.weight, packing);
        struct range rows[WEIGHT_MAX_PARTS];
        struct range columns = range_draw(&seed, sample.columns);
        for (uint32_t i = 0; i < weight.source.part_count; i++) {
            bool is_like_last = i > 0 && weight.fused.is_interleaved && draw_below(&seed, 2);
            rows[i] = is_like_last ? rows[i - 1] : range_draw(&seed, weight.source.parts[i].rows);
            tensor_cut(&weight.source.parts[i], rows[i], columns);
            tensor_cut(&weight.source.biases[i], (struct range){0, 1}, rows[i]);
        }
        struct reader reader;
        struct pages kept = {0};
        struct weight_source received =
            weight_read(&reader, &weight, draw_below(&seed, 2) ? &kept : NULL);
        for (uint32_t i = 0; i < weight.source.part_count; i++)
            cr_assert(part_matches(&sample, &received, i, rows[i], columns), "round %d, part %u",
                      (int)round, i);
        reader_close(&reader);
        pages_free(&kept);
        file_close();
    }
}

static struct sample large_expert_add(enum packing packing)
{
    struct tensor part = {.rows = 1024, .columns = 1120};
    struct sample sample = {
        .weight = {{WEIGHT_GATE_UP, 2, .is_expert = true, .parts = {part, part}},
                   {"gate", "up"},
                   .fused = {"fused", EXPERTS, 1, .is_interleaved = true}},
        .dtype = DTYPE_BFLOAT16};
    sample_add(&sample, packing);
    return sample;
}

/* One of this process's counts of its reads. */
static uint64_t reads_count(const char *label)
{
    char text[512] = "";
    FILE *file = fopen("/proc/self/io", "r");
    if (!file)
        cr_skip_test("this kernel does not count reads");
    cr_assert(fread(text, 1, sizeof text - 1, file) && fclose(file) == 0 && strstr(text, label));
    return strtoull(strstr(text, label) + strlen(label), NULL, 10);
}

Test(binding, a_large_expert_is_read_once_in_few_calls_through_a_small_buffer)
{
    const struct {
        enum packing packing;
        uint32_t expert_bytes;
        struct range rows;
        struct range columns;
    } cases[] = {
        {PACKING_NONE, 2048 * 1120 * 2, {0, 1024}, {0, 1120}},
        {PACKING_NONE, 2048 * 1120 * 2, {0, 1024}, {560, 280}},
        {PACKING_MXFP4, 2048 * 35 * 17, {256, 256}, {0, 1120}},
        {PACKING_MXFP4, 2048 * 35 * 17, {0, 1024}, {32, 1088}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sample sample = large_expert_add(cases[i].packing);
        file_write_and_open();
        struct program_weight weight = weight_find(sample.weight, cases[i].packing);
        for (uint32_t part = 0; part < 2; part++)
            tensor_cut(&weight.source.parts[part], cases[i].rows, cases[i].columns);
        struct reader reader;
        uint64_t calls = reads_count("syscr:");
        uint64_t bytes = reads_count("rchar:");
        struct weight_source received = weight_read(&reader, &weight, NULL);
        double share = cases[i].rows.count * cases[i].columns.count / (1024.0 * 1120);
        cr_expect_lt(reads_count("rchar:") - bytes, 1.25 * share * cases[i].expert_bytes);
        cr_expect_lt(reads_count("syscr:") - calls, 100);
        cr_expect_leq(reader.staging.size, 2.01 * cases[i].expert_bytes);
        cr_expect(part_matches(&sample, &received, 1, cases[i].rows, cases[i].columns));
        reader_close(&reader);
        file_close();
    }
}

static struct sample router_add(enum packing packing)
{
    return (struct sample){
        .weight = {{WEIGHT_ROUTER, 1, .parts = {{.rows = 56, .columns = 96}}},
                   .modules = {"router"}},
        .quantized = quantized_add(&(struct fused_tensor){.module = "router"}, packing, 56, 96),
    };
}

struct hashes {
    uint64_t digest;
    uint64_t fingerprint;
};

static struct hashes hashes_find(const struct sample *sample)
{
    file_write_and_open();
    struct program_weight weight = weight_find(sample->weight, sample->quantized.packing);
    struct model only = {.config.architecture = "",
                         .program = {.weights = &weight, .weight_count = 1}};
    struct fingerprint print;
    cr_assert(model_fingerprint(&only, &print, &error));
    struct reader reader;
    weight_read(&reader, &weight, NULL);
    reader_close(&reader);
    file_close();
    return (struct hashes){reader.digest, print.weights};
}

/* The byte after the codes belongs to the next expert, or to a router's scales. */
Test(binding, the_digest_and_the_fingerprint_cover_a_weight_s_codes_and_scales)
{
    for (int is_router = 0; is_router <= 1; is_router++) {
        struct hashes last = {0};
        for (size_t i = 0; i < 4; i++) {
            struct sample sample =
                is_router ? router_add(PACKING_INT4) : large_expert_add(PACKING_MXFP4);
            const struct quantized *q = &sample.quantized;
            const uint8_t *changed[] = {q->codes, q->codes + 9, q->scales + 35,
                                        q->codes + q->rows * q->columns / 2};
            data[changed[i] - data] ^= 1;
            struct hashes hashes = hashes_find(&sample);
            bool is_covered = i < 3 || is_router;
            cr_expect_eq(hashes.digest != last.digest, is_covered);
            cr_expect_eq(hashes.fingerprint != last.fingerprint, is_covered);
            last = hashes;
        }
    }
}

Test(binding, a_quantized_router_arrives_in_float32)
{
    for (enum packing packing = PACKING_FP8; packing <= PACKING_INT4; packing++) {
        struct sample sample = router_add(packing);
        file_write_and_open();
        struct program_weight weight = weight_find(sample.weight, packing);
        cr_assert_eq(weight.source.parts[0].quantized.packing, PACKING_NONE);
        struct reader reader;
        struct weight_source received = weight_read(&reader, &weight, NULL);
        cr_assert(received.parts[0].data && received.parts[0].dtype == DTYPE_FLOAT32);
        cr_assert(
            part_matches(&sample, &received, 0, (struct range){0, 56}, (struct range){0, 96}));
        reader_close(&reader);
        file_close();
    }
}

Test(binding, one_is_added_to_a_parameter_in_float32)
{
    const uint8_t *stored =
        tensor_add(&(struct fused_tensor){.module = "norm"}, "", "BF16", 0, 500, 0);
    file_write_and_open();
    struct program_weight weight = {{WEIGHT_VECTOR, 1, .parts = {{.rows = 1, .columns = 500}}},
                                    {"norm"},
                                    .is_parameter = true,
                                    .is_stored_less_one = true};
    weight = weight_find(weight, PACKING_NONE);
    tensor_cut(&weight.source.parts[0], (struct range){0, 1}, (struct range){7, 490});
    struct reader reader;
    struct weight_source received = weight_read(&reader, &weight, NULL);
    for (uint32_t i = 0; i < 490; i++)
        cr_assert(values_match(received_value(&received.parts[0], 0, i),
                               1 + dtype_read(DTYPE_BFLOAT16, stored, 7 + i)));
    reader_close(&reader);
}

static void expect_not_found(struct program_weight weight, enum packing packing,
                             troupe_status status, const char *pattern)
{
    struct quantization quantization = quantization_of(packing);
    cr_assert_not(binding_find(&weight, &checkpoint, &quantization, &error), "%s", pattern);
    cr_expect(error.status == status && fnmatch(pattern, error.message, 0) == 0, "%s",
              error.message);
}

Test(binding, a_stack_that_is_missing_or_at_odds_with_the_config_is_named)
{
    struct program_weight weight = large_expert_add(PACKING_MXFP4).weight;
    quantized_add(&(struct fused_tensor){"fp8", .experts = EXPERTS}, PACKING_FP8, 64, 64);
    file_write_and_open();
    expect_not_found(weight, PACKING_NONE, TROUPE_UNSUPPORTED, "*fused_blocks, but no quant*");
    expect_not_found(weight, PACKING_AWQ, TROUPE_UNSUPPORTED, "*fused_blocks, but no quant*");
    weight.fused.experts = 4;
    expect_not_found(weight, PACKING_MXFP4, TROUPE_CORRUPT,
                     "*fused_blocks has the shape ?3, 2048, 35, 16?, but*?4, 2048, 35, 16?*");
    weight.source.parts[0].columns = 1100;
    expect_not_found(weight, PACKING_MXFP4, TROUPE_UNSUPPORTED, "*2048 by 1100*blocks of 32*");
    weight.source.is_expert = false;
    expect_not_found(weight, PACKING_MXFP4, TROUPE_UNSUPPORTED, "*fused is in MXFP4*only for exp*");
    weight.fused.module = "fp8";
    expect_not_found(weight, PACKING_FP8, TROUPE_UNSUPPORTED, "*fp8 is in fp8*stacked experts*");
    weight.fused.module = "other";
    expect_not_found(weight, PACKING_MXFP4, TROUPE_CORRUPT, "*neither other nor gate*");
}

/* The child's descriptors are this process's own, so it is left open. */
Test(binding, a_child_inherits_every_kept_range)
{
    tensor_add(&(struct fused_tensor){.module = "any"}, "", "U8", 0, 8000, 0);
    file_write_and_open();
    struct snapshot_entry *entry = snapshot_open(&snapshot, "model.safetensors", &error);
    uint64_t start = entry->file.stamp.size - data_bytes;
    for (uint64_t i = 0; i < 3000; i++)
        cr_assert(snapshot_keep(&snapshot, entry, start + i / 2, 8 + i % 2, &error));
    struct snapshot_export exported;
    struct snapshot child;
    cr_assert(snapshot_export(&snapshot, &exported, &error) &&
              snapshot_init(&child, folder.text, &arena, &error) &&
              snapshot_import(&child, exported.bytes, exported.size, &error));
    folder_write(&folder, "model.safetensors", "", 0);
    entry = snapshot_open(&child, "model.safetensors", &error);
    for (uint64_t i = 0; i < 3000; i++) {
        const char *kept = snapshot_keep(&child, entry, start + i / 2, 8 + i % 2, &error);
        cr_assert(kept && memcmp(kept, data + i / 2, 8 + i % 2) == 0);
    }
}

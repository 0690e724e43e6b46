/* The quantized formats that a toy's matrices can be stored in. */
#pragma once

#include "tests/kernels/toy.h"

enum {
    FORMAT_WHOLE = 0, /* for a group that spans the stored matrix */
};

struct part_format {
    enum packing packing;
    uint32_t group_rows; /* in FP8 */
    uint32_t group_columns;
    enum dtype scale_dtype;
    uint32_t order; /* parts with the same nonzero number share an activation order */
    uint32_t zero_offset;
    bool is_symmetric; /* every zero is 8, and none is stored */
};

/* Formats that a back end is likely to run with one kernel, or load in one way. */
enum format_family {
    FORMAT_FP8,
    FORMAT_ROUNDED, /* to FP8, by the device */
    FORMAT_AWQ,
    FORMAT_GPTQ,
    FORMAT_MIXED,       /* the only family in which parts differ in format */
    FORMAT_FP8_WEIGHTS, /* whose inputs are not rounded */
    FORMAT_INT4,
    FORMAT_MXFP4,
    FORMAT_PLAIN,
};

struct toy_format {
    const char *name;
    enum format_family family;
    struct part_format parts[WEIGHT_MAX_PARTS];
    bool is_shard;  /* cut from a larger matrix, across its groups */
    bool is_random; /* left for the device to make */
};

extern const struct toy_format toy_formats[];
extern const size_t toy_format_count;
/* More formats, which only experts are stored in. */
extern const struct toy_format toy_expert_formats[];
extern const size_t toy_expert_format_count;

/* A small whole model in the format. */
struct toy_design format_design(const struct toy_format *format);

/* Replaces a weight's matrices with seeded ones in the format. Each expert gets an activation order
 * of its own. */
void format_apply(const struct toy_format *format, struct toy *toy, uint32_t index);
/* Applies the format to every matrix but the embedding and the routers. */
void format_apply_to_all(const struct toy_format *format, struct toy *toy);

/* The scale that a row of weights takes when a device rounds it. */
float format_fp8_row_scale(const float *values, uint32_t count);

/* What the sampler's kernels pass to each other. It needs no CUDA, so any build knows its size. */
#pragma once

#include <troupe.h>

enum {
    SPLIT_TOKENS = 4096, /* the logits that one thread block takes */
    FILTER_DIGIT_BITS = 11,
    FILTER_BINS = 1 << FILTER_DIGIT_BITS,
};

/* The summary of one split of one row. A candidate packs a value and a token into an integer, which
 * sorts by value and then by lower id. */
struct split_summary {
    float max; /* of the raw logits */
    float sum; /* of exp(logit - max); NaN if a logit is not finite */
    uint64_t best;
    uint64_t drawn;
    float drawn_value; /* without its noise */
    float weight;      /* the sum of the probabilities, relative to the row's best */
    float weight_above_drawn;
    uint64_t top[TROUPE_MAX_TOP_LOGPROBS];
};

/* One row's search for the least value that a filter keeps. */
struct filter_search {
    unsigned long long bins[FILTER_BINS]; /* zeros between kernels */
    uint64_t need;                        /* the weight still to find, among keys with `prefix` */
    uint32_t prefix;
    uint32_t arrivals; /* 0 between kernels */
    uint32_t least_key;
    bool is_done; /* the row needs no search, and no further draw */
};

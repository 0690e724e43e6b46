/* The state of an open model, which model.c and load.c share. */
#pragma once

#include "model/checkpoint/checkpoint.h"
#include "model/model.h"
#include "runtime/pages.h"

/* The memory that one load read its matrices into, for a device that computes on them in place. */
struct kept_weights {
    struct kept_weights *next;
    struct pages pages;
};

struct model {
    struct arena arena;    /* holds the model too */
    const char *overrides; /* or NULL */
    struct model_config config;
    struct program program;
    struct snapshot snapshot;
    struct checkpoint checkpoint; /* zeroed for random weights */
    struct kept_weights *kept;
    uint64_t expected_digest;
    uint64_t digest;
};

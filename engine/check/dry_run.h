/* A dry run of one rank's start, which loads no weights and allocates no KV pool. */
#pragma once

#include "actors/limits.h"
#include "engine/check/memory_estimate.h"
#include "engine/check/state.h"

struct dry_run {
    struct memory_estimate estimate;
    troupe_share share;
    uint32_t kv_blocks; /* that it proposes; 0 if its memory is unknown or too small */
    struct error error; /* TROUPE_OK if there was none */
};

struct rank_config dry_run_rank_config(const struct check *check, const struct limits *limits);
/* `index` counts the ranks of all replicas. False if its device would not even open. */
bool dry_run_make(struct dry_run *dry_run, const struct check *check, const struct limits *limits,
                  uint32_t index);

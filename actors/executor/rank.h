/* One rank's device, from nothing to ready for steps. troupe_open takes a lone rank through the
 * phases itself; any other is in a process of its own, where its executor does. */
#pragma once

#include "actors/messages/group.h"
#include "model/model.h"
#include "runtime/doorbell.h"

/* What the leader asks of every rank. It is plain data, since it may cross a link. */
struct rank_config {
    struct device_limits limits;
    uint32_t ranks;
    uint32_t drawable_tokens;
    uint32_t dtype;
    uint32_t dtype_is_auto;
    uint32_t rounds_to_fp8;
    uint32_t kv_is_fp8;
    char kernels[16];
    uint32_t transport;
    uint32_t sharers; /* the ranks among which its device's memory is shared out, itself included */
    uint32_t threads;
    uint32_t kv_blocks; /* as in troupe_options, like the next three */
    uint64_t kv_bytes;
    uint64_t swap_bytes;
    double memory_fraction;
    uint64_t weights_digest; /* that the rank of this number first loaded, or 0 */
};

/* The fields above the gap are the owner's to set first. */
struct rank {
    struct rank_config rank_config;
    uint32_t number;
    const char *device_name; /* as in --devices; needed only while it opens */
    struct model *model;     /* which becomes this rank's shard */
    const troupe_allocator *allocator;
    struct log log;
    struct progress progress;
    struct collective collective; /* its functions */
    struct doorbell *doorbell;    /* its executor's */
    bool has_own_process;

    enum phase next_phase;
    struct device_config config;
    struct device *device;
    struct forward forward;
    struct rank_report report;
};

/* Slices and rounds the model as the terms say. PHASE_OPEN does it for a rank with a device. */
bool rank_model_fit(struct rank *rank, struct error *error);
/* Work that is done already is not done again. Only PHASE_START reads `pool`. NULL on failure. */
const struct rank_report *rank_prepare(struct rank *rank, enum phase phase, struct pool_size pool,
                                       struct error *error);
/* Accepts a rank in any phase. */
void rank_close(struct rank *rank);

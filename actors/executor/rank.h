/* Takes one rank's device from nothing to ready for steps. troupe_open does that itself for a lone
 * rank. Any other rank has a process of its own, where its executor does it. */
#pragma once

#include "actors/messages/group.h"
#include "model/model.h"
#include "runtime/doorbell.h"

/* What the leader asks of every rank. It is plain data, since it may cross a link. */
struct rank_config {
    struct device_limits limits;
    uint32_t ranks;
    uint32_t drawable_tokens; /* ids below this have text; the model may have more, as padding */
    uint32_t dtype;
    uint32_t dtype_is_auto;
    uint32_t rounds_to_fp8;
    uint32_t kv_is_fp8;
    char kernels[16];
    uint32_t transport;
    uint32_t ranks_per_device; /* how many ranks share its device's memory, itself included */
    uint32_t threads;
    uint32_t kv_blocks; /* this and the next three are as in troupe_options */
    uint64_t kv_bytes;
    uint64_t swap_bytes;
    double memory_fraction;
    uint64_t weights_digest; /* of the shard that this rank first loaded, or 0 */
};

/* Who a rank is. The process that it runs in gives this. */
struct rank_setup {
    struct rank_config config;
    uint32_t tp_rank;
    const char *device_name; /* as in --devices; needed only while the device opens */
    struct model *model;     /* it becomes this rank's shard */
    const troupe_allocator *allocator;
    struct log log;
    struct progress progress;
    struct collective collective; /* only its functions and their context */
    struct doorbell *doorbell;    /* of the rank's executor */
    bool has_own_process;
};

/* Zero it but for `setup`. */
struct rank {
    struct rank_setup setup;
    enum phase next_phase;
    struct device_config device_config;
    struct device *device;
    struct rank_report report;
};

/* Shards and quantizes the model, and fills in device_config but for its ordinal. PHASE_OPEN does
 * this for a rank that has a device. */
bool rank_configure(struct rank *rank, struct error *error);
/* Does the work of a phase, unless that is done already. Only PHASE_WARM_UP reads `pool`. NULL on
 * failure. */
const struct rank_report *rank_prepare(struct rank *rank, enum phase phase, struct pool_size pool,
                                       struct error *error);
/* Accepts a rank in any phase. */
void rank_close(struct rank *rank);

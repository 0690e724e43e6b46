/* Where an engine's ranks are to run, checked against the machine before anything is loaded. */
#pragma once

#include "actors/messages/group.h"
#include "model/model.h"

struct placement {
    char devices[ENGINE_MAX_RANKS][8]; /* this process's ranks, which are the first */
    uint32_t device_count;
    uint32_t ranks; /* in each replica */
    uint32_t replicas;
    bool is_linked; /* the ranks are in other processes; false for one in the host's */
};

bool placement_make(struct placement *placement, const troupe_options *options,
                    struct error *error);

/* The parts of placement_make. A NULL list means the default device. */
bool placement_read_devices(struct placement *placement, const char *list, struct error *error);
bool placement_count_ranks(struct placement *placement, const troupe_options *options,
                           struct error *error);
bool placement_check_devices(const struct placement *placement, struct error *error);

static inline uint32_t placement_all_ranks(const struct placement *placement)
{
    return placement->ranks * placement->replicas;
}

/* Whether NCCL has enough shared memory for this host's GPUs. It may still work with less. */
bool placement_check_shared_memory(const struct placement *placement, uint64_t *free_bytes,
                                   struct error *error);

/* Whether this host has memory for the weights of all its CPU ranks. They load at the same time, so
 * the check that each makes for itself is not enough. */
bool placement_check_host_memory(const struct placement *placement, const troupe_options *options,
                                 const struct model *model, struct error *error);

bool placement_is_on_cpu(const struct placement *placement);
/* How many of this process's ranks are on the same device as the one at `index`. */
uint32_t placement_ranks_per_device(const struct placement *placement, uint32_t index);

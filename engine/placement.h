/* Where an engine's ranks are to run, checked against the machine before anything is loaded. */
#pragma once

#include "actors/messages/group.h"
#include "model/model.h"

struct placement {
    char devices[GROUP_MAX_RANKS][8]; /* this process's ranks, which are the first */
    uint32_t device_count;
    uint32_t ranks; /* in each replica */
    uint32_t replicas;
    bool is_linked; /* or else its one rank is in the host's process */
};

bool placement_make(struct placement *placement, const troupe_options *options,
                    struct error *error);

/* Its parts. NULL is the default device. */
bool placement_read_devices(struct placement *placement, const char *list, struct error *error);
bool placement_count_ranks(struct placement *placement, const troupe_options *options,
                           struct error *error);
bool placement_check_devices(const struct placement *placement, struct error *error);

static inline uint32_t placement_all_ranks(const struct placement *placement)
{
    return placement->ranks * placement->replicas;
}

/* Whether NCCL has room between the GPUs of this host. It may yet manage without. */
bool placement_check_shared_memory(const struct placement *placement, uint64_t *free_bytes,
                                   struct error *error);

/* Whether this process's CPU ranks have room for their weights together. They load at the same
 * time, so the check that each makes for itself cannot tell. */
bool placement_check_host_memory(const struct placement *placement, const troupe_options *options,
                                 const struct model *model, struct error *error);

bool placement_is_on_cpu(const struct placement *placement);
/* How many of this process's ranks are on the same GPU as one of them, or on the CPU. */
uint32_t placement_sharers(const struct placement *placement, uint32_t index);

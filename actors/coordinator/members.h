/* Questions about a coordinator's ranks. A set of ranks is a mask with a bit for each. */
#pragma once

#include "actors/coordinator/coordinator.h"

typedef bool member_test(const struct coordinator *c, const struct member *member);

static inline uint64_t members_where(const struct coordinator *c, member_test *test)
{
    uint64_t mask = 0;
    for (uint32_t tp_rank = 0; tp_rank < c->config->limits.ranks; tp_rank++)
        mask |= (uint64_t)test(c, &c->members[tp_rank]) << tp_rank;
    return mask;
}

static inline bool member_is_in_all_reduce(const struct coordinator *c, const struct member *member)
{
    (void)c;
    return member->is_in_all_reduce;
}

/* A rank that waits in an all-reduce is late only because of the others. That is known only for a
 * host reduce. Under NCCL, every late rank counts as at fault. */
static inline uint64_t members_at_fault(const struct coordinator *c, uint64_t late)
{
    uint64_t at_fault = late & ~members_where(c, member_is_in_all_reduce);
    return at_fault ? at_fault : late;
}

static inline struct rank_list members_name(const struct coordinator *c, uint64_t mask)
{
    return rank_list(mask << c->first_global_rank);
}

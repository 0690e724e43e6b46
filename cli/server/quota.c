/* Plain counting. */
#include "cli/server/quota.h"

#include <stdlib.h>
#include <sys/param.h>

#include "cli/base/heap.h"

void quota_init(struct quota *quota, uint32_t total, uint32_t key_count)
{
    uint32_t kept = MAX(total / 2 / key_count, 1);
    *quota = (struct quota){
        .total = total,
        .kept = kept,
        .unused = kept * key_count,
        .held = heap_zeroed(key_count, sizeof *quota->held),
    };
}

void quota_free(struct quota *quota)
{
    free(quota->held);
}

static uint32_t unused_by(const struct quota *quota, uint32_t key)
{
    return quota->kept - MIN(quota->held[key], quota->kept);
}

uint32_t quota_room(const struct quota *quota, uint32_t key)
{
    uint32_t vacant = quota->total - quota->used;
    uint32_t common = vacant - MIN(quota->unused, vacant);
    return MIN(common + unused_by(quota, key), vacant);
}

void quota_add(struct quota *quota, uint32_t key, int32_t places)
{
    quota->unused -= unused_by(quota, key);
    quota->held[key] += (uint32_t)places;
    quota->used += (uint32_t)places;
    quota->unused += unused_by(quota, key);
}

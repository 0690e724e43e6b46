/* Counts each key's slots. */
#include "cli/http/quota.h"

#include <stdlib.h>
#include <sys/param.h>

#include "cli/base/alloc.h"

void quota_init(struct quota *quota, uint32_t total, uint32_t key_count)
{
    uint32_t reserved = MAX(total / 2 / key_count, 1);
    *quota = (struct quota){
        .total = total,
        .reserved = reserved,
        .unused = reserved * key_count,
        .held = alloc_zeroed(key_count, sizeof *quota->held),
    };
}

void quota_free(struct quota *quota)
{
    free(quota->held);
}

static uint32_t unused_by(const struct quota *quota, uint32_t key)
{
    return quota->reserved - MIN(quota->held[key], quota->reserved);
}

uint32_t quota_room(const struct quota *quota, uint32_t key)
{
    uint32_t vacant = quota->total - quota->used;
    uint32_t common = vacant - MIN(quota->unused, vacant);
    return MIN(common + unused_by(quota, key), vacant);
}

void quota_add(struct quota *quota, uint32_t key, int32_t slots)
{
    quota->unused -= unused_by(quota, key);
    quota->held[key] += (uint32_t)slots;
    quota->used += (uint32_t)slots;
    quota->unused += unused_by(quota, key);
}

/* A number of slots that API keys share. Half are reserved for the keys in equal parts, and the
 * rest go to whoever comes first. */
#pragma once

#include <stdint.h>

struct quota {
    uint32_t total;
    uint32_t used;
    uint32_t reserved; /* slots reserved for each key */
    uint32_t unused;   /* reserved slots that are free, over all keys */
    uint32_t *held;    /* slots in use, by key */
};

void quota_init(struct quota *quota, uint32_t total, uint32_t key_count);
void quota_free(struct quota *quota);
/* How many more slots this key may take now. */
uint32_t quota_room(const struct quota *quota, uint32_t key);
/* Takes slots, or with a negative number returns them. */
void quota_add(struct quota *quota, uint32_t key, int32_t slots);

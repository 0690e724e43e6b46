/* A number of places that API keys share. Half of them are kept for the keys in equal parts, and
 * the rest go to whoever comes first. */
#pragma once

#include <stdint.h>

struct quota {
    uint32_t total;
    uint32_t used;
    uint32_t kept;   /* for each key */
    uint32_t unused; /* of what is kept, over all keys */
    uint32_t *held;  /* by key */
};

void quota_init(struct quota *quota, uint32_t total, uint32_t key_count);
void quota_free(struct quota *quota);
/* How many more places this key may take now. */
uint32_t quota_room(const struct quota *quota, uint32_t key);
/* Takes places, or gives them back. */
void quota_add(struct quota *quota, uint32_t key, int32_t places);

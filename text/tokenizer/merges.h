/* BPE's merge rules: which two tokens merge, into which token, and with what rank. */
#pragma once

#include "text/tokenizer/vocabulary.h"

struct merge {
    int32_t left;
    int32_t right;
    int32_t joined;
    uint32_t rank; /* from 1, lowest first; 0 in an empty slot */
};

struct merges {
    struct merge *slots; /* an open-addressed table */
    size_t slot_mask;
    /* Bit [a][b] is set if a rule merges a spelling that ends in byte a with one that starts with
     * byte b. */
    uint64_t boundaries[256][4];
};

bool merges_load(struct merges *merges, const json_t *model, const struct vocabulary *vocabulary,
                 struct arena *arena, struct error *error);

/* The rule for a pair, or the empty slot where it belongs. */
static inline struct merge *merges_find(const struct merges *merges, int32_t left, int32_t right)
{
    uint64_t pair = (uint64_t)left << 32 | (uint32_t)right;
    for (size_t at = pair * UINT64_C(0x9E3779B97F4A7C15) >> 36;; at++) {
        struct merge *slot = &merges->slots[at & merges->slot_mask];
        if (!slot->rank || (slot->left == left && slot->right == right))
            return slot;
    }
}

/* False if no token can span the boundary between one spelling's last byte and the next one's
 * first. */
static inline bool merges_cross(const struct merges *merges, uint8_t last, uint8_t first)
{
    return merges->boundaries[last][first / 64] >> first % 64 & 1;
}

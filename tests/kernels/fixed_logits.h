/* A toy whose logits the test dictates, so that sampling can be checked exactly on any back end.
 * Its layers add nothing. Token t gives row t % LOGIT_ROW_COUNT of the logits, whatever came before
 * it. */
#pragma once

#include "tests/kernels/harness.h"

enum {
    FIXED_SLOTS = 64,
    FIXED_CONTEXT = 64,
};

enum logit_row {
    LOGITS_PEAKED,   /* a long tail, as a real model has */
    LOGITS_POISONED, /* token TOY_POISON gives NaN instead */
    LOGITS_BROAD,
    LOGITS_TIED, /* five distinct values */
    LOGITS_FLAT,
    LOGITS_EXTREME, /* hundreds apart */
    LOGIT_ROW_COUNT,
};

struct fixed_logits {
    struct toy *toy;
    struct harness harness;
    uint32_t vocabulary;
    uint32_t drawable; /* the few ids from here up are among the likeliest */
};

/* The test may change the toy between these two. */
void fixed_logits_make(struct fixed_logits *fixed, const struct target *target,
                       uint32_t vocabulary);
void fixed_logits_open(struct fixed_logits *fixed, const struct target *target);
void fixed_logits_close(struct fixed_logits *fixed);

float fixed_logits_at(const struct fixed_logits *fixed, enum logit_row row, uint32_t token);
/* Adds a span of one token, and a greedy sample of it. */
struct plan_sample *fixed_logits_add(struct fixed_logits *fixed, uint32_t slot, int32_t token);

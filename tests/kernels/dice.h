/* A toy whose logits the test dictates, so that sampling can be checked exactly on any back end.
 * Its layers add nothing, and token t gives row t % DICE_ROWS of the logits, whatever came before.
 */
#pragma once

#include "tests/kernels/rig.h"

enum {
    DICE_SLOTS = 64,
    DICE_CONTEXT = 64,
};

enum dice_row {
    DICE_PEAKED,   /* a long tail, as a real model has */
    DICE_POISONED, /* token TOY_POISON gives NaN instead */
    DICE_BROAD,
    DICE_TIED, /* five distinct values */
    DICE_FLAT,
    DICE_EXTREME, /* hundreds apart */
    DICE_ROWS,
};

struct dice {
    struct toy *toy;
    struct rig rig;
    uint32_t vocabulary;
    uint32_t drawable; /* the few ids from here up are among the likeliest */
};

/* The test may change the toy between these two. */
void dice_make(struct dice *dice, const struct target *target, uint32_t vocabulary);
void dice_open(struct dice *dice, const struct target *target);
void dice_close(struct dice *dice);

float dice_logit(const struct dice *dice, enum dice_row row, uint32_t token);
/* Adds a span of one token, and a greedy sample of it. */
struct plan_sample *dice_add(struct dice *dice, uint32_t slot, int32_t token);

/* How a mixture of experts picks a row's experts from the router's logits, and weighs them.
 *
 * The picks are the experts with the highest keys, best first. The lower index wins every tie,
 * among groups too. No row is ever dropped. A pick's weight is its score, divided by the sum of the
 * picks' scores if the routing normalizes, times the operation's scale and any scale of the
 * expert's own.
 *
 * If a logit is not finite, the row still picks distinct experts, and every weight is NaN. */
#pragma once

#include <stdint.h>

enum {
    MAX_EXPERTS = 512,
    MAX_PICKS = 32,
    MAX_EXPERT_GROUPS = 32,
};

enum scoring {
    SCORING_SOFTMAX, /* the scores are the softmax of all logits, and a key is a logit */
    SCORING_SIGMOID, /* a score is the sigmoid of a logit, and a key is a score plus a choice bias
                      */
};

struct routing {
    uint32_t experts;
    uint32_t picks;
    enum scoring scoring;
    uint32_t normalizes;
    /* The experts form `groups` equal runs, and only the `best_groups` best may be picked from. A
     * group ranks by the sum of its two highest keys. Equal counts, such as 0 and 0, set no limit.
     * Otherwise a group has at least two experts, and the best groups at least `picks` in all. */
    uint32_t groups;
    uint32_t best_groups;
};

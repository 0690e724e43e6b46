/* Who gets a step's tokens, who gives way, and how. */
#include "actors/policy.h"

#include "runtime/integer.h"

/* The senior of those that are least short of what they want, or `count` if none is short. */
static uint32_t nearest_to_done(const uint32_t *wants, const uint32_t *shares, uint32_t count)
{
    uint32_t nearest = count;
    uint32_t least = UINT32_MAX;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t unmet = wants[i] - shares[i];
        if (unmet > 0 && unmet < least) {
            nearest = i;
            least = unmet;
        }
    }
    return nearest;
}

static uint32_t share_raise(uint32_t *share, uint32_t want, uint32_t most)
{
    uint32_t given = MIN(want - *share, most);
    *share += given;
    return given;
}

void policy_share_fairly(const uint32_t *wants, uint32_t count, uint32_t budget, uint32_t *shares)
{
    uint32_t for_shortest = budget / 2;
    for (uint32_t i = 0; i < count; i++)
        budget -= share_raise(&shares[i], wants[i], budget - for_shortest);
    while (budget > 0) {
        uint32_t i = nearest_to_done(wants, shares, count);
        if (i == count)
            break;
        budget -= share_raise(&shares[i], wants[i], budget);
    }
}

void policy_share_tokens(const uint32_t *wants, uint32_t count, uint32_t budget, uint32_t *shares)
{
    for (uint32_t i = 0; i < count; i++) {
        shares[i] = wants[i] == 1;
        budget -= shares[i];
    }
    policy_share_fairly(wants, count, budget, shares);
}

bool policy_displaces(const struct sequence *waiting, const struct sequence *running)
{
    /* Between equal priorities, waiting for room wastes less than making it. */
    return heap_key_less(waiting->seniority.key, running->seniority.key) &&
           waiting->job->request->asked.priority < running->job->request->asked.priority;
}

bool policy_swaps(const struct resume_costs *costs, uint32_t tokens)
{
    return costs->swap_per_token <
           costs->recompute_per_token + costs->recompute_per_token_pair * tokens;
}

/* Keeps the budget's sums, and chooses which charge to evict. */
#include "cli/http/budget.h"

#include <stdlib.h>
#include <sys/param.h>

#include "cli/base/alloc.h"
#include "cli/base/wait.h"

enum {
    SMALL_BYTES = 64 << 10, /* a charge that is evicted only after every larger one of its key */
    STALLED_WEIGHT = 64,
    NO_OUTPUT_WEIGHT = 4,
};

void budget_init(struct budget *budget, size_t limit, uint32_t key_count)
{
    *budget = (struct budget){
        .limit = limit,
        .key_bytes = alloc_zeroed(key_count, sizeof *budget->key_bytes),
        .key_count = key_count,
    };
}

void budget_free(struct budget *budget)
{
    free(budget->key_bytes);
}

void charge_open(struct charge *charge, struct budget *budget, uint32_t key,
                 void (*evict)(void *holder), void *holder)
{
    *charge = (struct charge){.budget = budget, .evict = evict, .holder = holder, .key = key};
    LIST_INSERT_HEAD(&budget->charges, charge, link);
}

void charge_set(struct charge *charge, size_t bytes)
{
    struct budget *budget = charge->budget;
    budget->used += bytes - charge->bytes;
    *(charge->is_leaving ? &budget->leaving : &budget->key_bytes[charge->key]) +=
        bytes - charge->bytes;
    charge->bytes = bytes;
}

void charge_set_key(struct charge *charge, uint32_t key)
{
    size_t bytes = charge->bytes;
    charge_set(charge, 0);
    charge->key = key;
    charge_set(charge, bytes);
}

void charge_leave(struct charge *charge)
{
    size_t bytes = charge->bytes;
    charge_set(charge, 0);
    charge->is_leaving = true;
    charge_set(charge, bytes);
}

void charge_close(struct charge *charge)
{
    charge_set(charge, 0);
    LIST_REMOVE(charge, link);
}

static size_t charge_weight(const struct charge *charge, double now_s)
{
    if (charge->bytes <= SMALL_BYTES)
        return charge->bytes;
    if (charge->stalled_s > 0 && now_s - charge->stalled_s > STALLED_S)
        return charge->bytes * STALLED_WEIGHT;
    return charge->bytes * (charge->has_output ? 1 : NO_OUTPUT_WEIGHT);
}

static struct charge *victim_choose(const struct budget *budget)
{
    uint32_t key = 0;
    for (uint32_t i = 1; i < budget->key_count; i++)
        key = budget->key_bytes[i] > budget->key_bytes[key] ? i : key;
    double now_s = clock_now_s();
    struct charge *victim = NULL;
    size_t max = 0;
    for (struct charge *each = LIST_FIRST(&budget->charges); each; each = LIST_NEXT(each, link)) {
        size_t weight = each->key == key && !each->is_leaving ? charge_weight(each, now_s) : 0;
        if (weight > max) {
            max = weight;
            victim = each;
        }
    }
    return victim;
}

void budget_enforce(struct budget *budget)
{
    /* Memory that is being freed counts as free, up to a quarter of the limit, in case the engine
     * is slow to free it. A small charge is never evicted because of that cap. */
    while (budget->used - MIN(budget->leaving, budget->limit / 4) > budget->limit) {
        struct charge *victim = victim_choose(budget);
        if (!victim ||
            (victim->bytes <= SMALL_BYTES && budget->used - budget->leaving <= budget->limit))
            return;
        budget->evictions++;
        charge_leave(victim);
        victim->evict(victim->holder);
    }
}

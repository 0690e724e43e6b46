/* A block that leaves a window is freed at once, even if a step in flight still uses it. Only a
 * later step can write to it, and a device runs its steps in order. */
#include "actors/kv_manager/reserve.h"

#include <string.h>

enum {
    /* Admissions leave up to this fraction of the pool for the chunks of running prefills. */
    CHUNK_RESERVE_ONE_IN = 8,
};

struct reservation {
    struct kv_cache *kv;
    struct swap_space *swap;
    struct block_batch *batch;
    uint32_t step_tokens;
    /* Sums over the requests that have been met so far. */
    uint64_t deferred_blocks; /* that long sequences will need in later steps */
    uint64_t chunk_blocks;    /* that prefills would like as spare blocks in this step */
};

uint32_t reserve_open(struct kv_cache *kv, const struct block_request *request, struct swap swap)
{
    struct kv_sequence *sequence = &kv->sequences[request->slot];
    kv_cache_open(kv, sequence, request->salt, request->cacheable);
    uint32_t matched = kv_cache_match(kv, sequence, request->history, request->reusable);
    uint32_t position = MAX(matched, swap.tokens);
    kv_cache_advance(kv, sequence, position);
    return position;
}

/* The furthest that one step could take a sequence, drafts aside. */
static uint32_t step_reach(const struct block_request *request, uint32_t position,
                           uint32_t step_tokens)
{
    return MIN(request->wanted, position + step_tokens);
}

uint32_t reserve_goal(const struct block_request *request, uint32_t position, uint32_t step_tokens)
{
    return request->is_long ? step_reach(request, position, step_tokens) : request->wanted;
}

void reserve_release(struct kv_cache *kv, const struct block_request *request)
{
    struct kv_sequence *sequence = &kv->sequences[request->slot];
    kv_cache_publish(kv, sequence, request->history, request->committed);
    kv_cache_release(kv, sequence);
}

/* ---- The blocks that a sequence must have ---- */

/* This comes before any allocation, so that no sequence is denied a block that another is done
 * with. */
static void running_advance(const struct reservation *r)
{
    for (uint32_t i = 0; i < r->batch->request_count; i++) {
        const struct block_request *request = &r->batch->requests[i];
        if (request->kind != BLOCKS_GROW)
            continue;
        struct kv_sequence *sequence = &r->kv->sequences[request->slot];
        kv_cache_publish(r->kv, sequence, request->history, request->committed);
        kv_cache_advance(r->kv, sequence, request->planned);
    }
}

static bool tables_grow(struct reservation *r, const struct block_request *request)
{
    struct kv_sequence *sequence = &r->kv->sequences[request->slot];
    if (!kv_cache_grow(r->kv, sequence, reserve_goal(request, request->planned, r->step_tokens)))
        return false;
    bool is_prefill = request->wanted > request->planned + 1;
    if (is_prefill) {
        uint32_t reach = step_reach(request, request->planned, r->step_tokens);
        r->deferred_blocks += kv_cache_shortfall(r->kv, sequence, request->wanted);
        r->chunk_blocks += kv_cache_spare_wanted(r->kv, sequence, reach);
    }
    return true;
}

static bool request_grow(struct reservation *r, struct block_request *request)
{
    struct kv_sequence *sequence = &r->kv->sequences[request->slot];
    /* While this sequence waited for its turn, another may have computed the same prefix. */
    if (request->planned == sequence->published * r->kv->layout.block_size)
        request->planned = kv_cache_match(r->kv, sequence, request->history, request->reusable);
    return tables_grow(r, request);
}

/* The idle blocks that an admission may not take. */
static uint64_t blocks_withheld(const struct reservation *r, const struct block_request *request)
{
    uint64_t for_chunks = MIN(r->chunk_blocks, r->kv->pool.total / CHUNK_RESERVE_ONE_IN);
    return (request->may_overcommit ? 0 : r->deferred_blocks) +
           (r->batch->needs_admission ? 0 : for_chunks);
}

/* A probe opens the tables too, since shared blocks cost nothing, and then releases them. */
static bool request_admit(struct reservation *r, struct block_request *request)
{
    struct kv_sequence *sequence = &r->kv->sequences[request->slot];
    uint32_t position = reserve_open(r->kv, request, request->swap);
    uint64_t needed = kv_cache_shortfall(r->kv, sequence, request->wanted);
    bool fits = needed + blocks_withheld(r, request) <= block_pool_idle(&r->kv->pool);
    if (!fits || request->kind == BLOCKS_PROBE) {
        kv_cache_release(r->kv, sequence);
        return fits;
    }
    request->planned = position;
    return tables_grow(r, request);
}

static bool request_meet(struct reservation *r, struct block_request *request)
{
    switch (request->kind) {
    case BLOCKS_RELEASE:
        reserve_release(r->kv, request);
        return true;
    case BLOCKS_FREE_SWAP:
        swap_space_free(r->swap, request->swap);
        return true;
    case BLOCKS_GROW:
        return request_grow(r, request);
    case BLOCKS_ADMIT:
    case BLOCKS_PROBE:
        return request_admit(r, request);
    }
    return false;
}

/* ---- The step ---- */

static bool is_in_step(const struct block_request *request)
{
    return request->kind == BLOCKS_GROW || request->kind == BLOCKS_ADMIT;
}

/* Decides how far each sequence's tables reach, and so where they lie in the plan. */
static void spare_blocks_add(const struct reservation *r, struct plan *plan)
{
    plan->block_count = 0;
    for (uint32_t i = 0; i < r->batch->met_count; i++) {
        struct block_request *request = &r->batch->requests[i];
        if (!is_in_step(request))
            continue;
        uint32_t reach = step_reach(request, request->planned, r->step_tokens) + request->drafts;
        uint32_t covered = kv_cache_add_spare(r->kv, &r->kv->sequences[request->slot], reach);
        request->covered = covered;
        request->drafts = MIN(request->drafts, covered - MIN(covered, request->wanted));
        request->first_block = plan->block_count;
        plan->block_count += cache_block_of(&r->kv->layout, covered);
    }
}

/* Block 0 stands in for those behind a window, which a device ignores. */
static void tables_write(const struct reservation *r, struct plan *plan)
{
    for (uint32_t i = 0; i < r->batch->met_count; i++) {
        const struct block_request *request = &r->batch->requests[i];
        if (!is_in_step(request))
            continue;
        uint32_t end = cache_block_of(&r->kv->layout, request->covered);
        for (size_t cache = 0; cache < r->kv->layout.count; cache++) {
            const struct block_table *table = &r->kv->sequences[request->slot].tables[cache];
            uint32_t *blocks = plan->blocks + cache * plan->block_count + request->first_block;
            uint32_t first = table->held.first;
            if (first > 0)
                memset(blocks, 0, first * sizeof *blocks);
            memcpy(blocks + first, table->blocks + first, (end - first) * sizeof *blocks);
        }
    }
}

enum reserve_outcome reserve_batch(struct kv_cache *kv, struct swap_space *swap,
                                   struct block_batch *batch, uint32_t step_tokens)
{
    struct reservation r = {kv, swap, batch, .step_tokens = step_tokens};
    running_advance(&r);
    struct block_request *requests = batch->requests;
    uint32_t met = 0;
    while (met < batch->request_count && request_meet(&r, &requests[met]))
        met++;
    batch->met_count = met;

    if (met > 0 && requests[met - 1].kind == BLOCKS_PROBE)
        return RESERVE_RESUMABLE;
    bool have_all_grown = met == batch->request_count || requests[met].kind != BLOCKS_GROW;
    bool has_admitted = met > 0 && requests[met - 1].kind == BLOCKS_ADMIT;
    if (!have_all_grown || (batch->needs_admission && !has_admitted))
        return RESERVE_DENIED;
    struct plan *plan = &batch->step->plan;
    spare_blocks_add(&r, plan);
    tables_write(&r, plan);
    swap_space_flush(swap, plan);
    return RESERVE_GRANTED;
}

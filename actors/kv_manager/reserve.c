/* A block that leaves a window is freed at once, even if a step in flight still uses it. Only a
 * later step can write to it, and a device runs its steps in order. */
#include "actors/kv_manager/reserve.h"

#include <string.h>

enum {
    /* Admissions leave up to 1/this of the pool for the chunks of running prefills. */
    CHUNK_HEADROOM_DIVISOR = 8,
};

struct reservation {
    struct kv_cache *kv;
    struct swap_space *swap;
    struct block_batch *batch;
    uint32_t step_tokens;
    /* Sums over the requests that have been met so far. */
    uint64_t later_blocks; /* that long sequences will need in later steps */
    uint64_t chunk_blocks; /* that prefills would like as spare blocks in this step */
};

uint32_t block_tables_open(struct kv_cache *kv, const struct block_request *request,
                           struct swap swap)
{
    struct kv_sequence *sequence = &kv->sequences[request->slot];
    kv_cache_open(kv, sequence, request->salt, request->max_cached);
    uint32_t matched = kv_cache_match(kv, sequence, request->history, request->max_prefix_hit);
    uint32_t position = MAX(matched, swap.tokens);
    kv_cache_advance(kv, sequence, position, position);
    return position;
}

/* The furthest that one step could take a sequence, drafts aside. */
static uint32_t length_after_one_step(const struct block_request *request, uint32_t position,
                                      uint32_t step_tokens)
{
    return MIN(request->target_length, position + step_tokens);
}

uint32_t length_to_allocate_now(const struct block_request *request, uint32_t position,
                                uint32_t step_tokens)
{
    return request->is_long ? length_after_one_step(request, position, step_tokens)
                            : request->target_length;
}

void block_tables_release(struct kv_cache *kv, const struct block_request *request)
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
        kv_cache_advance(r->kv, sequence, request->settled, request->planned);
    }
}

static bool tables_grow(struct reservation *r, const struct block_request *request)
{
    struct kv_sequence *sequence = &r->kv->sequences[request->slot];
    if (!kv_cache_grow(r->kv, sequence,
                       length_to_allocate_now(request, request->planned, r->step_tokens)))
        return false;
    bool is_prefill = request->target_length > request->planned + 1;
    if (is_prefill) {
        uint32_t reach = length_after_one_step(request, request->planned, r->step_tokens);
        r->later_blocks += kv_cache_shortfall(r->kv, sequence, request->target_length);
        r->chunk_blocks += kv_cache_spare_wanted(r->kv, sequence, reach);
    }
    return true;
}

static bool sequence_grow(struct reservation *r, struct block_request *request)
{
    struct kv_sequence *sequence = &r->kv->sequences[request->slot];
    /* While this sequence waited for its part of the token budget, another may have computed the
     * same prefix. */
    if (request->planned == sequence->published_blocks * r->kv->layout.block_size)
        request->planned =
            kv_cache_match(r->kv, sequence, request->history, request->max_prefix_hit);
    return tables_grow(r, request);
}

/* How many idle blocks, which no table holds, an admission must leave to others. */
static uint64_t blocks_withheld(const struct reservation *r, const struct block_request *request)
{
    uint64_t for_chunks = MIN(r->chunk_blocks, r->kv->pool.total / CHUNK_HEADROOM_DIVISOR);
    return (request->may_overcommit ? 0 : r->later_blocks) +
           (r->batch->deny_unless_admitted ? 0 : for_chunks);
}

/* A probe opens the tables too, since shared blocks cost nothing, and then releases them. */
static bool sequence_admit(struct reservation *r, struct block_request *request)
{
    struct kv_sequence *sequence = &r->kv->sequences[request->slot];
    uint32_t position = block_tables_open(r->kv, request, request->swap);
    uint64_t needed = kv_cache_shortfall(r->kv, sequence, request->target_length);
    bool fits = needed + blocks_withheld(r, request) <= block_pool_idle(&r->kv->pool);
    if (!fits || request->kind == BLOCKS_PROBE) {
        kv_cache_release(r->kv, sequence);
        return fits;
    }
    request->planned = position;
    return tables_grow(r, request);
}

static bool block_request_meet(struct reservation *r, struct block_request *request)
{
    switch (request->kind) {
    case BLOCKS_RELEASE:
        block_tables_release(r->kv, request);
        return true;
    case BLOCKS_FREE_SWAP:
        swap_space_free(r->swap, request->swap);
        return true;
    case BLOCKS_GROW:
        return sequence_grow(r, request);
    case BLOCKS_ADMIT:
    case BLOCKS_PROBE:
        return sequence_admit(r, request);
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
        uint32_t reach =
            length_after_one_step(request, request->planned, r->step_tokens) + request->drafts;
        uint32_t table_capacity =
            kv_cache_add_spare(r->kv, &r->kv->sequences[request->slot], reach);
        request->table_capacity = table_capacity;
        request->drafts =
            MIN(request->drafts, table_capacity - MIN(table_capacity, request->target_length));
        request->table_offset = plan->block_count;
        plan->block_count += cache_block_of(&r->kv->layout, table_capacity);
    }
}

/* Block 0 stands in for those behind a window, which a device ignores. */
static void tables_write(const struct reservation *r, struct plan *plan)
{
    for (uint32_t i = 0; i < r->batch->met_count; i++) {
        const struct block_request *request = &r->batch->requests[i];
        if (!is_in_step(request))
            continue;
        uint32_t end = cache_block_of(&r->kv->layout, request->table_capacity);
        for (size_t cache = 0; cache < r->kv->layout.count; cache++) {
            const struct block_table *table = &r->kv->sequences[request->slot].tables[cache];
            uint32_t *blocks = plan->blocks + cache * plan->block_count + request->table_offset;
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
    while (met < batch->request_count && block_request_meet(&r, &requests[met]))
        met++;
    batch->met_count = met;

    if (met > 0 && requests[met - 1].kind == BLOCKS_PROBE)
        return RESERVE_RESUMABLE;
    bool have_all_grown = met == batch->request_count || requests[met].kind != BLOCKS_GROW;
    bool has_admitted = met > 0 && requests[met - 1].kind == BLOCKS_ADMIT;
    if (!have_all_grown || (batch->deny_unless_admitted && !has_admitted))
        return RESERVE_DENIED;
    struct plan *plan = &batch->step->plan;
    spare_blocks_add(&r, plan);
    tables_write(&r, plan);
    swap_space_flush(swap, plan);
    return RESERVE_GRANTED;
}

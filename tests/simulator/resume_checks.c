/* The record is built from messages alone. The scheduler is read only to name a slot's sequence. */
#include "tests/simulator/resume_checks.h"

#include <inttypes.h>
#include <string.h>

#include "tests/simulator/checks.h"
#include "tests/simulator/scenario.h"

struct sequence_record {
    troupe_id id;
    uint32_t replica;   /* where it last had blocks */
    uint32_t computed;  /* a step may not go back before this position */
    bool was_preempted; /* since it last resumed, like the next */
    bool has_lost_rank;
};

static struct {
    struct world *world;
    struct sequence_record sequences[WORLD_MAX_QUEUE][SCENARIO_MAX_CHOICES];
    uint32_t swap_held[WORLD_MAX_REPLICAS];                 /* at the last PREEMPT */
    bool may_copy_in[WORLD_MAX_REPLICAS][WORLD_MAX_BLOCKS]; /* by swap block, until the next step */
} record;

void resume_checks_watch(struct world *world)
{
    memset(&record, 0, sizeof record);
    record.world = world;
}

static struct sequence_record *sequence_in(const struct replica *replica, uint32_t slot)
{
    const struct sequence *sequence = replica->queue.in_slot[slot];
    troupe_id id = sequence->parent->request->id;
    struct sequence_record *found =
        &record.sequences[limits_request_index(&replica->config->limits, id)][sequence->choice];
    if (found->id != id)
        *found = (struct sequence_record){id, .replica = replica->number};
    return found;
}

static void reserve_note(const struct replica *replica, const struct block_batch *batch)
{
    for (uint32_t i = 0; i < batch->met_count; i++) {
        enum block_request_kind kind = batch->requests[i].kind;
        if (kind == BLOCKS_GROW || kind == BLOCKS_ADMIT)
            sequence_in(replica, batch->requests[i].slot)->replica = replica->number;
    }
}

static void invalidate_note(const struct replica *replica)
{
    for (uint32_t index = 0; index < WORLD_MAX_QUEUE; index++) {
        for (uint32_t choice = 0; choice < SCENARIO_MAX_CHOICES; choice++) {
            struct sequence_record *sequence = &record.sequences[index][choice];
            sequence->has_lost_rank |= sequence->replica == replica->number;
        }
    }
    memset(record.may_copy_in[replica->number], 0, sizeof *record.may_copy_in);
}

/* A request may move away and back before it runs, so RESUME_MOVED may name the same replica. */
static struct sequence_record *resume_check(const struct replica *replica,
                                            struct resume_payload resume)
{
    struct sequence_record *sequence = sequence_in(replica, resume.request->slot);
    bool has_stayed = sequence->replica == replica->number;
    bool is_true[] = {
        [RESUME_PREEMPTED] = has_stayed && sequence->was_preempted,
        [RESUME_RANK_LOST] = has_stayed && sequence->has_lost_rank,
        [RESUME_MOVED] = replica->config->limits.replicas > 1 &&
                         (sequence->was_preempted || sequence->has_lost_rank),
    };
    require(record.world, is_true[resume.reason],
            "wrong reason: request %" PRIu64 " resumes for reason %d", sequence->id, resume.reason);
    sequence->replica = replica->number;
    sequence->was_preempted = sequence->has_lost_rank = false;
    return sequence;
}

static void recompute_check(const struct replica *replica, struct resume_payload resume)
{
    resume_check(replica, resume)->computed = 0;
    struct tally *tally = record.world->tally;
    tally->recomputes_if_preempted += resume.reason == RESUME_PREEMPTED;
    tally->recomputes_if_rank_lost += resume.reason == RESUME_RANK_LOST;
    tally->recomputes_if_moved += resume.reason == RESUME_MOVED;
}

static const struct swap_pool *swap_pool_of(const struct replica *replica)
{
    return &record.world->engine->wiring.kv_managers[replica->number].swap.pool;
}

/* The blocks with earlier tokens that the token at `position` reads, in all caches. */
static uint32_t blocks_read(const struct device_limits *limits, uint32_t position)
{
    uint32_t blocks = 0;
    for (uint32_t cache = 0; cache < limits->caches.count; cache++)
        blocks += divide_up(position, limits->block_size) -
                  window_start(position, limits->caches.windows[cache]) / limits->block_size;
    return blocks;
}

static void preempt_note(const struct replica *replica, struct preempt_payload preempt)
{
    sequence_in(replica, preempt.request->slot)->was_preempted = true;
    record.swap_held[replica->number] = swap_pool_of(replica)->held;
}

static void swap_out_check(const struct replica *replica, struct swap swap)
{
    const struct device_limits *limits = &replica->config->limits.device;
    uint32_t taken = swap_pool_of(replica)->held - record.swap_held[replica->number];
    require(record.world, taken == blocks_read(limits, swap.tokens),
            "wasted swap: %u blocks were taken for %u tokens", taken, swap.tokens);
    record.world->tally->swaps_past_a_window +=
        taken < limits->caches.count * divide_up(swap.tokens, limits->block_size);
}

static void swap_in_check(const struct replica *replica, struct resume_payload resume)
{
    resume_check(replica, resume);
    record.world->tally->swap_ins++;
    struct swap swap = resume.request->swap;
    uint32_t block = swap.chain_head;
    for (uint32_t left = blocks_read(&replica->config->limits.device, swap.tokens); left > 0;
         left--) {
        record.may_copy_in[replica->number][block] = true;
        block = swap_pool_of(replica)->next[block];
    }
}

/* A draft's position is computed again if the draft was wrong, with another token. */
static uint32_t span_drafts(const struct plan *plan, const struct plan_span *span)
{
    uint32_t drafts = 0;
    for (uint32_t i = 0; i < plan->sample_count; i++)
        drafts += plan->samples[i].slot == span->slot && plan->samples[i].draft_number > 0;
    return drafts;
}

static void step_check(const struct replica *replica, const struct plan *plan)
{
    bool *may_copy_in = record.may_copy_in[replica->number];
    for (uint32_t i = 0; i < plan->copy_count; i++)
        require(record.world, plan->copies[i].to_swap || may_copy_in[plan->copies[i].swap_block],
                "unannounced: swap block %u is copied in with no SWAP_IN",
                plan->copies[i].swap_block);
    memset(may_copy_in, 0, sizeof *record.may_copy_in);
    for (const struct plan_span *span = plan->spans; span < plan->spans + plan->span_count;
         span++) {
        struct sequence_record *sequence = sequence_in(replica, span->slot);
        /* So is the last token's, if the draw after it was discarded. */
        const struct sequence *running = replica->queue.in_slot[span->slot];
        bool is_redraw = running->parent->request->params.regex &&
                         span->position + 1 == running->length &&
                         sequence->computed <= running->length + 1;
        record.world->tally->discarded_draws += is_redraw && span->position < sequence->computed;
        require(record.world, span->position >= sequence->computed || is_redraw,
                "unannounced: request %" PRIu64 " computes position %u again with no RECOMPUTE",
                sequence->id, span->position);
        sequence->computed = span->position + span->token_count - span_drafts(plan, span);
        record.world->tally->drafts_in_free_text +=
            running->parent->has_grammar && span_drafts(plan, span) > 0;
    }
}

static void message_check(const struct replica *replica, struct message message)
{
    if (message.kind == MESSAGE_GRANTED || message.kind == MESSAGE_RESUMABLE)
        reserve_note(replica, &replica->kv_client.batch);
    else if (message.kind == MESSAGE_PREEMPT)
        preempt_note(replica, message.preempt);
    else if (message.kind == MESSAGE_PREEMPTED)
        swap_out_check(replica, message.preempted.swap);
    else if (message.kind == MESSAGE_KV_INVALIDATE)
        invalidate_note(replica);
    else if (message.kind == MESSAGE_RECOMPUTE)
        recompute_check(replica, message.recompute);
    else if (message.kind == MESSAGE_SWAP_IN)
        swap_in_check(replica, message.swap_in);
    else if (message.kind == MESSAGE_STEP)
        step_check(replica, &message.step.step->plan);
}

/* The linker sends the engine's calls to channel_send here. */
void __real_channel_send(struct channel *channel, struct message message);
void __wrap_channel_send(struct channel *channel, struct message message);
void __wrap_channel_send(struct channel *channel, struct message message)
{
    const struct wiring *wiring = &record.world->engine->wiring;
    for (uint32_t i = 0; i < wiring->replica_count; i++) {
        const struct replica_channels *own = &wiring->replica_channels[i];
        if (channel == own->to_kv_manager || channel == own->from_kv_manager ||
            channel == own->to_coordinator)
            message_check(&wiring->scheduler.replicas[i], message);
    }
    __real_channel_send(channel, message);
}

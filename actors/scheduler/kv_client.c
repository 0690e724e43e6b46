/* Writes claims from the run queue, and the KV manager's answers back into it. */
#include "actors/scheduler/kv_client.h"

#include "actors/scheduler/policy/backfill.h"
#include "actors/scheduler/policy/token_demand.h"
#include "actors/scheduler/policy/victims.h"
#include "runtime/integer.h"

bool kv_client_init(struct kv_client *kv_client, struct arena *arena,
                    const struct actor_config *config, struct run_queue *run_queue)
{
    uint32_t slots = config->limits.step.max_batch;
    *kv_client =
        (struct kv_client){.config = config, .run_queue = run_queue, .most_admissions = slots};
    /* A batch of leavers, and a batch to take their place. */
    kv_client->batch.requests = arena_new(arena, 2 * slots, sizeof *kv_client->batch.requests);
    kv_client->requesters = arena_new(arena, 2 * slots, sizeof *kv_client->requesters);
    return !arena->failed;
}

static bool block_request_is_release(const struct block_request *block_request)
{
    return block_request->kind == BLOCKS_RELEASE || block_request->kind == BLOCKS_DISCARD;
}

void kv_client_free(struct kv_client *kv_client)
{
    for (uint32_t i = 0; i < kv_client->batch.request_count; i++) {
        if (block_request_is_release(&kv_client->batch.requests[i]))
            run_queue_forget(kv_client->run_queue, kv_client->requesters[i]);
    }
}

static struct block_request block_request_for(const struct sequence *sequence,
                                              enum block_request_kind kind)
{
    const struct request_state *request_state = sequence->request_state;
    /* Logits come only from tokens that are computed: the last one, and any still to be scored. */
    bool is_scoring = request_state->scored < request_state->prompt_count - 1;
    return (struct block_request){
        .kind = kind,
        .slot = sequence->slot,
        .history = sequence->history,
        .committed = MIN(sequence->committed, request_state->shareable),
        .reusable = is_scoring ? request_state->scored : sequence->length - 1,
        .is_long = sequence->is_long,
        .drafts = sequence->draft_count,
        .planned = sequence->planned,
        .swap = sequence->swap,
    };
}

static struct block_request *block_request_add(struct kv_client *kv_client,
                                               struct sequence *sequence,
                                               enum block_request_kind kind, uint32_t wanted)
{
    uint32_t i = kv_client->batch.request_count++;
    kv_client->requesters[i] = sequence;
    struct block_request *block_request = &kv_client->batch.requests[i];
    *block_request = block_request_for(sequence, kind);
    block_request->wanted =
        MIN(wanted, sequence->request_state->limit - 1); /* the last token needs no KV */
    return block_request;
}

static void leavers_add(struct kv_client *kv_client, enum block_request_kind kind)
{
    struct sequence **link = &kv_client->run_queue->leaving;
    while (*link && kv_client->batch.request_count < kv_client->config->limits.step.max_batch) {
        struct sequence *sequence = *link;
        bool has_slot = sequence->slot != SLOT_NONE;
        if (sequence->steps_in_flight > 0 || has_slot != (kind == BLOCKS_RELEASE)) {
            link = &sequence->next_finished;
            continue;
        }
        *link = sequence->next_finished;
        block_request_add(kv_client, sequence, kind, 0);
        if (has_slot)
            run_queue_free_slot(kv_client->run_queue, sequence);
    }
    kv_client->left_leavers = *link != NULL;
}

static void admissions_add(struct kv_client *kv_client)
{
    struct run_queue *run_queue = kv_client->run_queue;
    /* A block beyond its history, so that it is not preempted by its own next token. */
    uint32_t headroom = kv_client->config->limits.step.block_size;
    for (uint32_t i = 0; i < kv_client->most_admissions && run_queue->free_slot_count > 0; i++) {
        struct sequence *sequence = run_queue_first_waiting(run_queue);
        if (!sequence || (i > 0 && !backfill_passes_freely(run_queue, sequence)))
            break;
        if (!run_queue_assign_slot(run_queue, sequence)) {
            kv_client->unseatable = sequence->request_state;
            break;
        }
        sequence->is_long = backfill_is_long(run_queue, sequence);
        struct block_request *block_request =
            block_request_add(kv_client, sequence, BLOCKS_ADMIT, sequence->length + headroom);
        block_request->may_overcommit = backfill_may_overcommit(sequence);
        block_request->salt = sequence->request_state->request->salt;
    }
}

struct block_batch *kv_client_compose(struct kv_client *kv_client, struct step *step)
{
    struct run_queue *run_queue = kv_client->run_queue;
    kv_client->victim = backfill_choose_victim(run_queue);
    kv_client->batch.step = step;
    kv_client->batch.needs_admission = kv_client->victim != NULL;

    /* Those with slots always fit, so device blocks never wait behind swap. */
    leavers_add(kv_client, BLOCKS_RELEASE);
    leavers_add(kv_client, BLOCKS_DISCARD);
    for (uint32_t i = 0; i < run_queue->running_count; i++) {
        struct sequence *sequence = run_queue->running[i];
        block_request_add(kv_client, sequence, BLOCKS_GROW, sequence_planned_length(sequence));
    }
    admissions_add(kv_client);
    return &kv_client->batch;
}

static void grant_settle(struct kv_client *kv_client, struct sequence *sequence,
                         const struct block_request *block_request)
{
    struct stats *stats = kv_client->config->stats;
    uint32_t reused = block_request->planned - MAX(sequence->planned, sequence->swap.tokens);
    bool is_shared = sequence->choice > 0 || !kv_client->config->limits.prefix_cache;
    stat_add(is_shared ? &stats->shared_prompt_tokens : &stats->prefix_hit_tokens, reused);
    /* Finding its own blocks again does not count as usage. */
    if (!is_shared && !sequence->has_lost_kv)
        sequence->request_state->cached_tokens += reused;
    sequence->planned = block_request->planned;
    sequence->draft_count = block_request->drafts;
    sequence->first_block = block_request->first_block;
    sequence->swap.tokens = 0;
}

bool kv_client_settle(struct kv_client *kv_client)
{
    struct block_batch *batch = &kv_client->batch;
    uint32_t admitted = 0;
    struct sequence *refused = NULL; /* the first */
    for (uint32_t i = batch->request_count; i-- > 0;) {
        const struct block_request *block_request = &batch->requests[i];
        if (block_request_is_release(block_request)) {
            run_queue_forget(kv_client->run_queue, kv_client->requesters[i]);
        } else if (i < batch->met_count) {
            grant_settle(kv_client, kv_client->requesters[i], block_request);
            admitted += block_request->kind == BLOCKS_ADMIT;
            if (block_request->kind == BLOCKS_ADMIT)
                run_queue_admit(kv_client->run_queue, kv_client->requesters[i]);
        } else if (block_request->kind == BLOCKS_ADMIT) {
            run_queue_return_to_waiting(kv_client->run_queue, kv_client->requesters[i]);
            refused = kv_client->requesters[i];
        }
    }
    bool have_all_grown = batch->met_count == batch->request_count ||
                          batch->requests[batch->met_count].kind == BLOCKS_ADMIT;
    bool may_pass = refused && have_all_grown && admitted == 0 && !kv_client->victim &&
                    backfill_note_refusal(kv_client->run_queue, refused);
    batch->request_count = 0;
    kv_client->was_refused = refused != NULL;
    kv_client->most_admissions =
        refused ? 2 * admitted + 2 : kv_client->config->limits.step.max_batch;
    if (!kv_client->unseatable)
        return kv_client->left_leavers || may_pass;
    request_state_fail(kv_client->unseatable, &error_out_of_memory);
    kv_client->unseatable = NULL;
    return true;
}

struct block_request *kv_client_compose_preemption(struct kv_client *kv_client)
{
    if (!kv_client->victim)
        kv_client->victim = victim_for_growth(kv_client->run_queue);
    const struct sequence *victim = kv_client->victim;
    struct block_request *block_request = kv_client->batch.requests;
    *block_request = block_request_for(victim, BLOCKS_RELEASE);
    if (policy_swaps(&kv_client->config->costs, victim->planned))
        block_request->swap.tokens = victim->planned;
    return block_request;
}

void kv_client_settle_preemption(struct kv_client *kv_client)
{
    struct sequence *victim = kv_client->victim;
    victim->swap = kv_client->batch.requests->swap;
    run_queue_return_to_waiting(kv_client->run_queue, victim);
    stat_add(&kv_client->config->stats->preemptions, 1);
    stat_add(&kv_client->config->stats->preempted_sequences, !victim->was_preempted);
    victim->was_preempted = victim->has_lost_kv = true;
}

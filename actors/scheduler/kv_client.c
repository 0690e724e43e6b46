/* Writes block requests from the run queue, and applies the KV manager's replies to it. */
#include "actors/scheduler/kv_client.h"

#include "actors/scheduler/policy/backfill.h"
#include "actors/scheduler/policy/swap_or_recompute.h"
#include "actors/scheduler/policy/victims.h"
#include "runtime/integer.h"

bool kv_client_init(struct kv_client *client, struct arena *arena,
                    const struct actor_config *config, struct run_queue *queue)
{
    uint32_t slots = config->limits.device.max_batch;
    *client = (struct kv_client){.config = config, .queue = queue, .max_admissions = slots};
    /* Each slot may be freed and filled again in one batch. */
    client->batch.requests = arena_new(arena, 2 * slots, sizeof *client->batch.requests);
    client->requesters = arena_new(arena, 2 * slots, sizeof *client->requesters);
    return !arena->failed;
}

static bool is_for_ended(const struct block_request *request)
{
    return request->kind == BLOCKS_RELEASE || request->kind == BLOCKS_FREE_SWAP;
}

void kv_client_free(struct kv_client *client)
{
    for (uint32_t i = 0; i < client->batch.request_count; i++) {
        if (is_for_ended(&client->batch.requests[i]))
            run_queue_free_sequence(client->requesters[i]);
    }
}

/* ---- RESERVE ---- */

static struct block_request block_request_for(const struct sequence *sequence,
                                              enum block_request_kind kind)
{
    const struct request_state *parent = sequence->parent;
    /* A cached token gives no logits. So the last token is always computed, and so is each prompt
     * token whose logits are still needed for prompt logprobs. */
    bool needs_prompt_logprobs = parent->prompt_logprobs_planned < parent->prompt_count - 1;
    return (struct block_request){
        .kind = kind,
        .slot = sequence->slot,
        .history = sequence->history,
        .committed = sequence->committed,
        .max_prefix_hit =
            needs_prompt_logprobs ? parent->prompt_logprobs_planned : sequence->length - 1,
        .is_long = sequence->is_long,
        .drafts = sequence->draft_count,
        .planned = sequence->planned,
        .settled =
            parent->has_grammar ? MIN(sequence->planned, sequence->length - 1) : sequence->planned,
        .swap = sequence->swap,
    };
}

static struct block_request *block_request_add(struct kv_client *client, struct sequence *sequence,
                                               enum block_request_kind kind, uint32_t target_length)
{
    uint32_t i = client->batch.request_count++;
    client->requesters[i] = sequence;
    struct block_request *request = &client->batch.requests[i];
    *request = block_request_for(sequence, kind);
    request->target_length =
        MIN(target_length, sequence->parent->max_length - 1); /* the last needs no KV */
    return request;
}

static void ended_add(struct kv_client *client, enum block_request_kind kind)
{
    struct sequence **pointer = &client->queue->ended;
    while (*pointer && client->batch.request_count < client->config->limits.device.max_batch) {
        struct sequence *sequence = *pointer;
        bool has_slot = sequence->slot != SLOT_NONE;
        if (sequence->steps_in_flight > 0 || has_slot != (kind == BLOCKS_RELEASE)) {
            pointer = &sequence->next_ended;
            continue;
        }
        *pointer = sequence->next_ended;
        block_request_add(client, sequence, kind, 0);
        if (has_slot)
            run_queue_free_slot(client->queue, sequence);
    }
    client->has_more_to_free = *pointer != NULL;
}

static void admissions_add(struct kv_client *client)
{
    struct run_queue *queue = client->queue;
    /* One block beyond its history, so that a sequence is not preempted for its own next token. */
    uint32_t headroom = client->config->limits.device.block_size;
    for (uint32_t i = 0; i < client->max_admissions && queue->free_slot_count > 0; i++) {
        struct sequence *sequence = run_queue_first_waiting(queue);
        if (!sequence || (i > 0 && !backfill_may_follow_in_batch(queue, sequence)))
            break;
        if (!run_queue_assign_slot(queue, sequence)) {
            client->out_of_memory = sequence->parent;
            break;
        }
        sequence->is_long = backfill_is_long(queue, sequence);
        enum block_request_kind kind =
            sequence->resume_reason == RESUME_NONE ? BLOCKS_ADMIT : BLOCKS_PROBE;
        struct block_request *request =
            block_request_add(client, sequence, kind, sequence->length + headroom);
        request->may_overcommit = backfill_may_overcommit(sequence);
        request->max_cached = sequence->parent->max_cached;
        request->salt = sequence->parent->request->salt;
        if (kind == BLOCKS_PROBE)
            break;
    }
}

struct message kv_client_compose_reserve(struct kv_client *client, struct step *step)
{
    struct run_queue *queue = client->queue;
    client->victim = backfill_reorder_and_choose_victim(queue);
    client->batch.step = step;
    /* Once a sequence has resumed, a step must run before the next admission may preempt. Otherwise
     * sequences could preempt and resume each other, and never compute. */
    client->batch.deny_unless_admitted = client->victim && !client->has_resumed_since_granted;

    /* Releases come first and always fit in the batch, so device blocks never wait behind swap. */
    ended_add(client, BLOCKS_RELEASE);
    ended_add(client, BLOCKS_FREE_SWAP);
    for (uint32_t i = 0; i < queue->running_count; i++) {
        struct sequence *sequence = queue->running[i];
        block_request_add(client, sequence, BLOCKS_GROW, sequence_length_with_in_flight(sequence));
    }
    admissions_add(client);
    return (struct message){MESSAGE_RESERVE, .reserve = {&client->batch}};
}

/* Moves a sequence on to `planned`, past the tokens that the prefix cache or swap has supplied. */
static void sequence_skip_to(struct kv_client *client, struct sequence *sequence, uint32_t planned)
{
    struct stats *stats = client->config->stats;
    uint32_t reused = planned - MAX(sequence->planned, sequence->swap.tokens);
    bool is_shared = sequence->choice > 0 || !client->config->limits.prefix_cache;
    stat_add(is_shared ? &stats->shared_prompt_tokens : &stats->prefix_hit_tokens, reused);
    /* A sequence that finds its own blocks again does not report them as cached tokens. */
    if (!is_shared && sequence->resume_reason == RESUME_NONE)
        sequence->parent->cached_tokens += reused;
    sequence->planned = planned;
    sequence->swap.tokens = 0;
}

static void block_request_apply(struct kv_client *client, struct sequence *sequence,
                                const struct block_request *request)
{
    if (request->kind == BLOCKS_PROBE) {
        client->resuming = sequence;
        client->resume_request = *request;
        return;
    }
    sequence_skip_to(client, sequence, request->planned);
    sequence->draft_count = request->drafts;
    sequence->table_capacity = request->table_capacity;
    sequence->table_offset = request->table_offset;
    if (request->kind == BLOCKS_ADMIT)
        run_queue_confirm_admission(client->queue, sequence);
}

bool kv_client_apply_batch(struct kv_client *client, struct block_batch *batch)
{
    uint32_t admitted = 0;
    struct sequence *refused = NULL; /* the first admission that did not fit */
    for (uint32_t i = batch->request_count; i-- > 0;) {
        const struct block_request *request = &batch->requests[i];
        struct sequence *sequence = client->requesters[i];
        if (is_for_ended(request)) {
            run_queue_free_sequence(sequence);
        } else if (i < batch->met_count) {
            block_request_apply(client, sequence, request);
            admitted += request->kind != BLOCKS_GROW;
        } else if (request->kind == BLOCKS_GROW) {
            /* It may have had a prefix hit before the pool ran out. */
            sequence_skip_to(client, sequence, request->planned);
        } else {
            run_queue_return_to_waiting(client->queue, sequence);
            refused = sequence;
        }
    }
    bool have_all_grown = batch->met_count == batch->request_count ||
                          batch->requests[batch->met_count].kind != BLOCKS_GROW;
    bool may_backfill = refused && have_all_grown && admitted == 0 && !client->victim &&
                        backfill_note_refusal(client->queue, refused);
    batch->request_count = 0;
    client->admission_was_refused = refused != NULL;
    client->max_admissions = refused ? 2 * admitted + 2 : client->config->limits.device.max_batch;
    if (!client->out_of_memory)
        return client->has_more_to_free || may_backfill;
    run_queue_fail(client->out_of_memory, &error_out_of_memory);
    client->out_of_memory = NULL;
    return true;
}

/* ---- PREEMPT ---- */

struct message kv_client_compose_preempt(struct kv_client *client)
{
    if (!client->victim)
        client->victim = victim_for_growth(client->queue);
    const struct sequence *victim = client->victim;
    struct block_request *request = client->batch.requests;
    *request = block_request_for(victim, BLOCKS_RELEASE);
    bool prefers_swap =
        swap_is_cheaper(&client->config->costs, &client->queue->layout, victim->planned);
    return (struct message){MESSAGE_PREEMPT, .id = victim->parent->request->id,
                            .preempt = {request, prefers_swap}};
}

void kv_client_apply_preemption(struct kv_client *client, struct swap swap)
{
    struct sequence *victim = client->victim;
    victim->swap = swap;
    run_queue_return_to_waiting(client->queue, victim);
    stat_add(&client->config->stats->preemptions, 1);
    stat_add(&client->config->stats->preempted_sequences, !victim->was_preempted);
    victim->was_preempted = true;
    victim->resume_reason = RESUME_PREEMPTED;
}

/* ---- RECOMPUTE and SWAP_IN ---- */

struct message kv_client_compose_resume(struct kv_client *client)
{
    const struct sequence *sequence = client->resuming;
    troupe_id id = sequence->parent->request->id;
    struct resume_payload resume = {&client->resume_request, sequence->resume_reason};
    if (sequence->swap.tokens > 0)
        return (struct message){MESSAGE_SWAP_IN, .id = id, .swap_in = resume};
    return (struct message){MESSAGE_RECOMPUTE, .id = id, .recompute = resume};
}

void kv_client_apply_resume(struct kv_client *client, uint32_t restored_tokens)
{
    sequence_skip_to(client, client->resuming, restored_tokens);
    run_queue_confirm_admission(client->queue, client->resuming);
    client->resuming = NULL;
    client->has_resumed_since_granted = true;
}

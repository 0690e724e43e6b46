/* Writes claims from the roster, and the KV manager's answers back into it. */
#include "actors/scheduler/kv_client.h"

#include "actors/scheduler/policy/backfill.h"
#include "actors/scheduler/policy/policy.h"
#include "actors/scheduler/policy/victims.h"
#include "runtime/integer.h"

bool claims_init(struct claims *claims, struct arena *arena, const struct setting *setting,
                 struct roster *roster)
{
    uint32_t slots = setting->limits.step.max_batch;
    *claims = (struct claims){.setting = setting, .roster = roster, .most_admissions = slots};
    /* A batch of leavers, and a batch to take their place. */
    claims->reservation.claims = arena_new(arena, 2 * slots, sizeof *claims->reservation.claims);
    claims->claimants = arena_new(arena, 2 * slots, sizeof *claims->claimants);
    return !arena->failed;
}

static bool claim_is_leaver(const struct claim *claim)
{
    return claim->kind == CLAIM_RELEASE || claim->kind == CLAIM_DISCARD;
}

void claims_free(struct claims *claims)
{
    for (uint32_t i = 0; i < claims->reservation.claim_count; i++) {
        if (claim_is_leaver(&claims->reservation.claims[i]))
            roster_forget(claims->roster, claims->claimants[i]);
    }
}

static struct claim claim_for(const struct sequence *sequence, enum claim_kind kind)
{
    const struct job *job = sequence->job;
    /* Logits come only from tokens that are computed: the last one, and any still to be scored. */
    bool is_scoring = job->scored < job->prompt_count - 1;
    return (struct claim){
        .kind = kind,
        .slot = sequence->slot,
        .history = sequence->history,
        .committed = MIN(sequence->committed, job->shareable),
        .reusable = is_scoring ? job->scored : sequence->length - 1,
        .is_long = sequence->is_long,
        .drafts = sequence->draft_count,
        .planned = sequence->planned,
        .swap = sequence->swap,
    };
}

static struct claim *claim_add(struct claims *claims, struct sequence *sequence,
                               enum claim_kind kind, uint32_t wanted)
{
    uint32_t i = claims->reservation.claim_count++;
    claims->claimants[i] = sequence;
    struct claim *claim = &claims->reservation.claims[i];
    *claim = claim_for(sequence, kind);
    claim->wanted = MIN(wanted, sequence->job->limit - 1); /* the last token needs no KV */
    return claim;
}

static void leavers_add(struct claims *claims, enum claim_kind kind)
{
    struct sequence **link = &claims->roster->leaving;
    while (*link && claims->reservation.claim_count < claims->setting->limits.step.max_batch) {
        struct sequence *sequence = *link;
        bool has_slot = sequence->slot != SLOT_NONE;
        if (sequence->steps_in_flight > 0 || has_slot != (kind == CLAIM_RELEASE)) {
            link = &sequence->next_leaving;
            continue;
        }
        *link = sequence->next_leaving;
        claim_add(claims, sequence, kind, 0);
        if (has_slot)
            roster_vacate(claims->roster, sequence);
    }
    claims->left_leavers = *link != NULL;
}

static void admissions_add(struct claims *claims)
{
    struct roster *roster = claims->roster;
    /* A block beyond its history, so that it is not preempted by its own next token. */
    uint32_t headroom = claims->setting->limits.step.block_size;
    for (uint32_t i = 0; i < claims->most_admissions && roster->free_slot_count > 0; i++) {
        struct sequence *sequence = roster_first_waiting(roster);
        if (!sequence || (i > 0 && !backfill_passes_freely(roster, sequence)))
            break;
        if (!roster_seat(roster, sequence)) {
            claims->unseatable = sequence->job;
            break;
        }
        sequence->is_long = backfill_is_long(roster, sequence);
        struct claim *claim = claim_add(claims, sequence, CLAIM_ADMIT, sequence->length + headroom);
        claim->may_overcommit = backfill_may_overcommit(sequence);
        claim->salt = sequence->job->request->salt;
    }
}

struct reservation *claims_compose(struct claims *claims, struct step *step)
{
    struct roster *roster = claims->roster;
    claims->victim = backfill_choose_victim(roster);
    claims->reservation.step = step;
    claims->reservation.needs_admission = claims->victim != NULL;

    /* Those with slots always fit, so device blocks never wait behind swap. */
    leavers_add(claims, CLAIM_RELEASE);
    leavers_add(claims, CLAIM_DISCARD);
    for (uint32_t i = 0; i < roster->running_count; i++) {
        struct sequence *sequence = roster->running[i];
        claim_add(claims, sequence, CLAIM_GROW, sequence_length_to_be(sequence));
    }
    admissions_add(claims);
    return &claims->reservation;
}

static void grant_settle(struct claims *claims, struct sequence *sequence,
                         const struct claim *claim)
{
    struct stats *stats = claims->setting->stats;
    uint32_t reused = claim->planned - MAX(sequence->planned, sequence->swap.tokens);
    bool is_shared = sequence->choice > 0 || !claims->setting->limits.prefix_cache;
    stat_add(is_shared ? &stats->shared_prompt_tokens : &stats->prefix_hit_tokens, reused);
    /* Finding its own blocks again does not count as usage. */
    if (!is_shared && !sequence->has_lost_kv)
        sequence->job->cached_tokens += reused;
    sequence->planned = claim->planned;
    sequence->draft_count = claim->drafts;
    sequence->first_block = claim->first_block;
    sequence->swap.tokens = 0;
}

bool claims_settle(struct claims *claims)
{
    struct reservation *reservation = &claims->reservation;
    uint32_t admitted = 0;
    struct sequence *refused = NULL; /* the first */
    for (uint32_t i = reservation->claim_count; i-- > 0;) {
        const struct claim *claim = &reservation->claims[i];
        if (claim_is_leaver(claim)) {
            roster_forget(claims->roster, claims->claimants[i]);
        } else if (i < reservation->met_count) {
            grant_settle(claims, claims->claimants[i], claim);
            admitted += claim->kind == CLAIM_ADMIT;
            if (claim->kind == CLAIM_ADMIT)
                roster_admit(claims->roster, claims->claimants[i]);
        } else if (claim->kind == CLAIM_ADMIT) {
            roster_unseat(claims->roster, claims->claimants[i]);
            refused = claims->claimants[i];
        }
    }
    bool have_all_grown = reservation->met_count == reservation->claim_count ||
                          reservation->claims[reservation->met_count].kind == CLAIM_ADMIT;
    bool may_pass = refused && have_all_grown && admitted == 0 && !claims->victim &&
                    backfill_note_refusal(claims->roster, refused);
    reservation->claim_count = 0;
    claims->was_refused = refused != NULL;
    claims->most_admissions = refused ? 2 * admitted + 2 : claims->setting->limits.step.max_batch;
    if (!claims->unseatable)
        return claims->left_leavers || may_pass;
    job_fail(claims->unseatable, &error_out_of_memory);
    claims->unseatable = NULL;
    return true;
}

struct claim *claims_compose_preemption(struct claims *claims)
{
    if (!claims->victim)
        claims->victim = victim_for_growth(claims->roster);
    const struct sequence *victim = claims->victim;
    struct claim *claim = claims->reservation.claims;
    *claim = claim_for(victim, CLAIM_RELEASE);
    if (policy_swaps(&claims->setting->costs, victim->planned))
        claim->swap.tokens = victim->planned;
    return claim;
}

void claims_settle_preemption(struct claims *claims)
{
    struct sequence *victim = claims->victim;
    victim->swap = claims->reservation.claims->swap;
    roster_unseat(claims->roster, victim);
    stat_add(&claims->setting->stats->preemptions, 1);
    stat_add(&claims->setting->stats->preempted_sequences, !victim->was_preempted);
    victim->was_preempted = victim->has_lost_kv = true;
}

/* The coordinator actor. */
#include "actors/coordinator/coordinator.h"

#include <stdio.h>

#include "runtime/actor_thread.h"

#define CONNECT_TIMEOUT_NS (60 * NS_PER_S)
/* A rank's death makes the others' transports fail. This is time for it to be heard of first. */
#define ECHO_TIMEOUT_NS NS_PER_S

static void states_publish(const struct coordinator *c)
{
    static const char *const names[] = {
        [GROUP_FORMING] = "forming", [GROUP_READY] = "ready", [GROUP_FAILED] = "failed"};
    for (uint32_t rank = 0; c->members && rank < c->config->limits.ranks; rank++) {
        bool is_awaited = c->state == GROUP_FORMING && !c->members[rank].is_present;
        atomic_store_explicit(&c->config->stats->rank_states[c->first_rank + rank],
                              is_awaited ? "absent" : names[c->state], memory_order_relaxed);
    }
}

bool coordinator_init(struct coordinator *c, struct arena *arena, bool is_ready)
{
    c->members = arena_new(arena, c->config->limits.ranks, sizeof *c->members);
    for (uint32_t rank = 0; c->members && rank < c->config->limits.ranks; rank++)
        c->members[rank] = (struct member){is_ready, .answer_due_ns = CLOCK_NEVER};
    snprintf(c->name, sizeof c->name, c->config->limits.replicas > 1 ? "replica %u" : "the group",
             c->replica);
    c->state = is_ready ? GROUP_READY : GROUP_FORMING;
    c->has_been_ready = is_ready;
    c->transport = c->config->transports.first;
    c->due_ns = c->transport_failure_due_ns = CLOCK_NEVER;
    const struct timeouts *timeouts = &c->config->timeouts;
    c->clock.shortest_timeout_ns = MIN(timeouts->step_ns, timeouts->join_ns);
    if (timeouts->recovery_ns > 0)
        c->clock.shortest_timeout_ns = MIN(c->clock.shortest_timeout_ns, timeouts->recovery_ns);
    states_publish(c);
    return c->members;
}

/* A bit for each rank that passes the test. */
static uint64_t ranks_where(const struct coordinator *c,
                            bool (*test)(const struct coordinator *, const struct member *))
{
    uint64_t mask = 0;
    for (uint32_t rank = 0; rank < c->config->limits.ranks; rank++)
        mask |= (uint64_t)test(c, &c->members[rank]) << rank;
    return mask;
}

static bool is_absent(const struct coordinator *c, const struct member *member)
{
    (void)c;
    return !member->is_present;
}

static bool is_awaited(const struct coordinator *c, const struct member *member)
{
    return is_absent(c, member) || member->answer_due_ns != CLOCK_NEVER;
}

static bool is_late(const struct coordinator *c, const struct member *member)
{
    return member->answer_due_ns <= c->clock.now_ns;
}

static bool is_stepping(const struct coordinator *c, const struct member *member)
{
    return member->steps_done == c->steps_done;
}

/* A rank that has given its part of a sum is late only because it waits for the others'. */
static uint64_t ranks_at_fault(const struct coordinator *c, uint64_t late)
{
    return c->missing_parts && (late & *c->missing_parts) ? late & *c->missing_parts : late;
}

static struct rank_list ranks_name(const struct coordinator *c, uint64_t mask)
{
    return rank_list(mask << c->first_rank);
}

static double seconds(uint64_t ns)
{
    return (double)ns / NS_PER_S;
}

/* ---- Forming ---- */

static uint64_t phase_timeout_ns(const struct coordinator *c)
{
    const struct timeouts *timeouts = &c->config->timeouts;
    if (c->phase == PHASE_CONNECT)
        return MIN(timeouts->step_ns, CONNECT_TIMEOUT_NS);
    return c->phase == PHASE_OPEN ? MIN(timeouts->step_ns, timeouts->join_ns) : timeouts->join_ns;
}

static void member_ask(struct coordinator *c, uint32_t rank)
{
    c->members[rank].answer_due_ns = c->clock.now_ns + phase_timeout_ns(c);
    channel_send(&c->to_ranks[rank],
                 (struct message){MESSAGE_PREPARE, c->phase, .pool = &c->pool, .epoch = c->epoch});
}

static void phase_begin(struct coordinator *c, enum phase phase)
{
    c->phase = phase;
    for (uint32_t rank = 0; rank < c->config->limits.ranks; rank++) {
        c->members[rank].steps_done = 0;
        if (c->members[rank].is_present)
            member_ask(c, rank);
    }
}

static void members_stop(struct coordinator *c, uint64_t mask)
{
    for (uint32_t rank = 0; rank < c->config->limits.ranks; rank++) {
        if (mask >> rank & c->members[rank].is_present) {
            c->members[rank] = (struct member){.answer_due_ns = CLOCK_NEVER};
            channel_send(&c->to_ranks[rank],
                         (struct message){MESSAGE_RANK_STOP, .number = c->transport});
        }
    }
}

static void ranks_stop(struct coordinator *c)
{
    c->state = GROUP_FAILED;
    for (uint32_t rank = 0; rank < c->config->limits.ranks; rank++)
        channel_send(&c->to_ranks[rank], (struct message){MESSAGE_RANK_STOP, .error = &c->cause});
}

static void epoch_begin(struct coordinator *c, uint64_t due_ns)
{
    c->state = GROUP_FORMING;
    c->epoch++;
    c->steps_sent = c->steps_done = 0;
    c->due_ns = due_ns;
    c->transport_failure_due_ns = CLOCK_NEVER;
    phase_begin(c, PHASE_OPEN);
}

static void loss_announce(struct coordinator *c)
{
    if (c->state != GROUP_READY)
        return;
    c->loss = c->cause;
    c->awaits_scheduler = true;
    channel_send(c->to_scheduler, (struct message){MESSAGE_GROUP_LOST, .error = &c->loss});
}

static void failure_announce(struct coordinator *c)
{
    c->owes_failure = false;
    c->failure = c->cause;
    channel_send(c->to_scheduler, (struct message){MESSAGE_GROUP_FAILED, .error = &c->failure});
}

/* With `cause`. */
static void group_give_up(struct coordinator *c)
{
    if (c->has_been_ready) {
        c->cause.status = TROUPE_DEVICE; /* whatever it was to the rank, no request is to blame */
        log_write(&c->config->log, TROUPE_LOG_ERROR, "%s", c->cause.message);
    }
    if (!c->has_been_ready || c->config->limits.replicas == 1) {
        failure_announce(c);
        ranks_stop(c);
        return;
    }
    loss_announce(c);
    c->is_given_up = c->owes_failure = true;
    if (!c->awaits_scheduler)
        failure_announce(c);
    epoch_begin(c, CLOCK_NEVER);
}

static void group_lose(struct coordinator *c, const struct error *error)
{
    const struct timeouts *timeouts = &c->config->timeouts;
    if (c->state == GROUP_READY && c->steps_sent == c->steps_done)
        losses_note_working(&c->losses, c->clock.real_ns);
    bool is_too_often = losses_count(&c->losses, timeouts, c->clock.real_ns);
    if (c->is_given_up) {
        log_write(&c->config->log, TROUPE_LOG_WARNING, "%s", error->message);
        epoch_begin(c, CLOCK_NEVER);
        return;
    }
    /* Of the losses while a group forms again, only a changed model file says more than the first.
     */
    if (c->state == GROUP_READY || !c->has_been_ready || is_too_often ||
        error->status == TROUPE_CORRUPT)
        c->cause = *error;
    if (is_too_often)
        error_prepend(&c->cause, "%s was lost %u times in a row, and is given up", c->name,
                      c->losses.in_a_row);
    if (is_too_often || !c->has_been_ready || timeouts->recovery_ns == 0) {
        group_give_up(c);
        return;
    }
    log_write(&c->config->log, TROUPE_LOG_WARNING, "%.*s. Waiting up to %g s for %s to form",
              error_sentence_size(error), error->message, seconds(timeouts->recovery_ns), c->name);
    loss_announce(c);
    epoch_begin(c, c->clock.now_ns + timeouts->recovery_ns);
}

/* A transport that has once passed its test is kept. Until then, each failure starts every rank
 * again with the next, as NCCL reads its settings only once. False if there is none. */
static bool transport_fall_back(struct coordinator *c, const struct error *error)
{
    enum transport next = error->status == TROUPE_NOT_FOUND ? TRANSPORT_HOST : c->transport + 1;
    if (c->has_been_ready || c->phase != PHASE_CONNECT || next > c->config->transports.last ||
        next == c->transport)
        return false;
    log_write(&c->config->log, TROUPE_LOG_WARNING, "%.*s. Trying again %s",
              error_sentence_size(error), error->message, transport_name(next));
    c->transport = next;
    members_stop(c, UINT64_MAX);
    epoch_begin(c, CLOCK_NEVER);
    return true;
}

static void transport_failure_watch(struct coordinator *c)
{
    if (c->transport_failure_due_ns <= c->clock.now_ns &&
        !transport_fall_back(c, &c->transport_failure))
        group_lose(c, &c->transport_failure);
}

static struct rank_report reports_add(const struct coordinator *c)
{
    struct rank_report sum = {0};
    for (uint32_t rank = 0; rank < c->config->limits.ranks; rank++)
        rank_report_add(&sum, &c->members[rank].report);
    return sum;
}

static bool reports_agree(struct coordinator *c)
{
    const struct rank_report *first = c->report.device.kind[0] ? &c->report : &c->members[0].report;
    for (uint32_t rank = 0; rank < c->config->limits.ranks; rank++) {
        struct error error;
        if (!rank_report_check(&c->members[rank].report, c->first_rank + rank, first, c->first_rank,
                               &error)) {
            members_stop(c, UINT64_C(1) << rank);
            group_lose(c, &error);
            return false;
        }
    }
    return true;
}

static void group_ready(struct coordinator *c)
{
    if (c->has_been_ready) {
        stat_add(&c->config->stats->group_restarts, 1);
        log_write(&c->config->log, TROUPE_LOG_INFO, "%s has formed again", c->name);
    } else {
        c->report = reports_add(c);
    }
    c->state = GROUP_READY;
    c->has_been_ready = true;
    c->is_given_up = false;
    losses_note_ready(&c->losses, c->clock.real_ns);
    c->due_ns = CLOCK_NEVER;
    channel_send(c->to_scheduler, (struct message){MESSAGE_GROUP_READY, .report = &c->report});
}

/* A replica that is lost too often waits before it loads. */
static bool is_paused(const struct coordinator *c)
{
    return c->phase == PHASE_OPEN && c->losses.retry_ns > c->clock.real_ns;
}

static void phase_end(struct coordinator *c)
{
    if (c->phase == PHASE_OPEN && !reports_agree(c))
        return;
    if (c->phase == PHASE_LOAD && !c->has_been_ready)
        c->pool = reports_add(c).pool;
    if (c->phase < PHASE_START)
        phase_begin(c, c->phase + 1);
    else if (!c->awaits_scheduler)
        group_ready(c);
}

static void absentees_give_up(struct coordinator *c, uint64_t absent)
{
    const struct timeouts *timeouts = &c->config->timeouts;
    struct error cause = c->cause;
    if (c->has_been_ready)
        error_format(&c->cause, TROUPE_DEVICE, NULL,
                     "%.*s. Then %s did not come back within --recovery-window, %g s",
                     error_sentence_size(&cause), cause.message, ranks_name(c, absent).text,
                     seconds(timeouts->recovery_ns));
    else
        error_format(&c->cause, TROUPE_TIMEOUT, "join_timeout_s",
                     "%s did not join within --join-timeout, %g s", ranks_name(c, absent).text,
                     seconds(timeouts->join_ns));
    group_give_up(c);
}

static void forming_watch(struct coordinator *c)
{
    uint64_t absent = ranks_where(c, is_absent);
    uint64_t late = ranks_at_fault(c, ranks_where(c, is_late));
    if (absent && c->due_ns == CLOCK_NEVER && !c->is_given_up)
        c->due_ns = c->clock.now_ns + c->config->timeouts.join_ns;
    if (absent && c->due_ns <= c->clock.now_ns) {
        absentees_give_up(c, absent);
    } else if (late) {
        struct error error;
        error_format(&error, TROUPE_TIMEOUT, NULL, "%s did not finish %s within %g s",
                     ranks_name(c, late).text, phase_name(c->phase), seconds(phase_timeout_ns(c)));
        if (transport_fall_back(c, &error))
            return;
        members_stop(c, late);
        group_lose(c, &error);
    } else if (!ranks_where(c, is_awaited) && !is_paused(c)) {
        phase_end(c);
    }
}

/* ---- Steps ---- */

static void step_send(struct coordinator *c, struct message message)
{
    if (c->steps_sent++ == c->steps_done)
        c->due_ns = c->clock.now_ns + c->config->timeouts.step_ns;
    message.epoch = c->epoch;
    for (uint32_t rank = 0; rank < c->config->limits.ranks; rank++)
        channel_send(&c->to_ranks[rank], message);
}

/* Each rank draws for itself, and goes on from its own token. */
static bool draws_agree(struct coordinator *c, const struct step *step)
{
    const struct limits *limits = &c->config->limits;
    for (uint32_t rank = 1; rank < limits->ranks; rank++) {
        const struct plan_result *results = step->results + (size_t)rank * limits->step.max_samples;
        for (uint32_t i = 0; i < step->plan.sample_count; i++) {
            if (results[i].token != step->results[i].token)
                return error_set(&c->cause, TROUPE_DEVICE,
                                 "ranks %u and %u drew different tokens from the same logits. Run "
                                 "every rank on the same system libraries",
                                 c->first_rank, c->first_rank + rank);
        }
    }
    return true;
}

static void step_handle(struct coordinator *c, struct member *member, struct message message)
{
    member->steps_done++;
    if (ranks_where(c, is_stepping))
        return;
    if (!draws_agree(c, message.step)) {
        losses_count(&c->losses, &c->config->timeouts, c->clock.real_ns);
        group_give_up(c);
        return;
    }
    c->steps_done++;
    losses_note_working(&c->losses, c->clock.real_ns);
    c->due_ns =
        c->steps_done < c->steps_sent ? c->clock.now_ns + c->config->timeouts.step_ns : CLOCK_NEVER;
    channel_send(c->to_scheduler, message);
}

/* Nobody is dismissed yet. A rank that only waits for a sum gets free when the epoch ends, and one
 * that is stuck does not. */
static void steps_watch(struct coordinator *c)
{
    if (c->due_ns > c->clock.now_ns)
        return;
    struct error error;
    error_format(&error, TROUPE_DEVICE, NULL,
                 "%s did not finish a step within --step-timeout, %g s",
                 ranks_name(c, ranks_at_fault(c, ranks_where(c, is_stepping))).text,
                 seconds(c->config->timeouts.step_ns));
    group_lose(c, &error);
}

/* ---- Mail ---- */

static bool has_transport_failure(const struct coordinator *c)
{
    return c->state != GROUP_FAILED && c->transport_failure_due_ns != CLOCK_NEVER;
}

static void member_lose(struct coordinator *c, struct member *member, const struct error *error)
{
    *member = (struct member){.answer_due_ns = CLOCK_NEVER};
    /* Until they connect, the others do not depend on it. So a host's ranks go as one loss. */
    if (c->state == GROUP_FORMING && c->phase == PHASE_OPEN && c->has_been_ready)
        log_write(&c->config->log, c->is_given_up ? TROUPE_LOG_INFO : TROUPE_LOG_WARNING, "%s",
                  error->message);
    else if (!transport_fall_back(c, error)) /* a bad transport can crash a rank too */
        group_lose(c, error);
}

static void rank_handle(struct coordinator *c, uint32_t rank, struct message message)
{
    struct member *member = &c->members[rank];
    if (message.kind == MESSAGE_RANK_JOINED) {
        member->is_present = true;
        member_ask(c, rank);
    } else if (message.kind == MESSAGE_RANK_FAILED && member->is_present) {
        member_lose(c, member, message.error);
    } else if (!member->is_present || message.epoch != c->epoch || has_transport_failure(c)) {
        return;
    } else if (message.kind == MESSAGE_TRANSPORT_FAILED) {
        c->transport_failure = *message.error;
        c->transport_failure_due_ns = c->clock.now_ns + ECHO_TIMEOUT_NS;
    } else if (message.kind == MESSAGE_PREPARED) {
        member->report = *message.report;
        member->answer_due_ns = CLOCK_NEVER;
    } else {
        step_handle(c, member, message);
    }
}

/* If this was the loss for which the replica was given up, it goes on after all. */
static void loss_forgive(struct coordinator *c)
{
    const struct timeouts *timeouts = &c->config->timeouts;
    if (c->owes_failure && c->losses.in_a_row > GROUP_MAX_LOSSES && timeouts->recovery_ns > 0) {
        log_write(&c->config->log, TROUPE_LOG_WARNING,
                  "%s is kept, since a request may be the cause", c->name);
        c->is_given_up = c->owes_failure = false;
        c->due_ns = c->clock.now_ns + timeouts->recovery_ns;
    }
    losses_forgive(&c->losses);
}

static void scheduler_handle(struct coordinator *c, struct message message)
{
    if (message.kind == MESSAGE_KV_INVALIDATED) {
        c->awaits_scheduler = false;
        if (message.number)
            loss_forgive(c);
        if (c->owes_failure)
            failure_announce(c);
    } else if (message.kind == MESSAGE_ENGINE_FAILED) {
        if (c->state != GROUP_FAILED)
            ranks_stop(c);
    } else if (c->state == GROUP_READY) {
        step_send(c, message);
    }
}

static uint64_t next_due_ns(const struct coordinator *c)
{
    if (has_transport_failure(c))
        return c->transport_failure_due_ns;
    if (c->state != GROUP_FORMING)
        return c->state == GROUP_READY ? c->due_ns : CLOCK_NEVER;
    uint64_t due_ns = ranks_where(c, is_absent) ? c->due_ns : CLOCK_NEVER;
    for (uint32_t rank = 0; rank < c->config->limits.ranks; rank++)
        due_ns = MIN(due_ns, c->members[rank].answer_due_ns);
    if (is_paused(c))
        due_ns = MIN(due_ns, c->clock.now_ns + (c->losses.retry_ns - c->clock.real_ns));
    return due_ns;
}

uint64_t coordinator_run_once(void *state, uint64_t now_ns)
{
    struct coordinator *c = state;
    timeout_clock_update(&c->clock, now_ns);
    struct message message;
    for (uint32_t rank = 0; rank < c->config->limits.ranks; rank++) {
        while (channel_receive(&c->from_ranks[rank], &message)) {
            if (c->state != GROUP_FAILED)
                rank_handle(c, rank, message);
        }
    }
    while (channel_receive(c->from_scheduler, &message))
        scheduler_handle(c, message);
    if (has_transport_failure(c))
        transport_failure_watch(c);
    else if (c->state == GROUP_READY)
        steps_watch(c);
    else if (c->state == GROUP_FORMING)
        forming_watch(c);
    states_publish(c);
    return timeout_clock_next_wake_ns(&c->clock, next_due_ns(c));
}

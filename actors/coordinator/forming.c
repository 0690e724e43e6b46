/* The coordinator's phases, epochs and losses. */
#include "actors/coordinator/forming.h"

#include "actors/coordinator/members.h"

#define CONNECT_TIMEOUT_NS (60 * NS_PER_S)

static bool is_absent(const struct coordinator *c, const struct member *member)
{
    (void)c;
    return !member->is_present;
}

static bool is_awaited(const struct coordinator *c, const struct member *member)
{
    return is_absent(c, member) || member->reply_due_ns != CLOCK_NEVER;
}

static bool is_late(const struct coordinator *c, const struct member *member)
{
    return member->reply_due_ns <= c->clock.now_ns;
}

static bool is_absent_too_long(const struct coordinator *c, const struct member *member)
{
    return is_absent(c, member) && member->join_due_ns <= c->clock.now_ns;
}

static double seconds(uint64_t ns)
{
    return (double)ns / NS_PER_S;
}

/* ---- Starting and stopping ranks ---- */

static uint64_t phase_timeout_ns(const struct coordinator *c)
{
    const struct timeouts *timeouts = &c->config->timeouts;
    if (c->phase == PHASE_CONNECT)
        return MIN(timeouts->step_ns, CONNECT_TIMEOUT_NS);
    return c->phase == PHASE_OPEN ? MIN(timeouts->step_ns, timeouts->join_ns) : timeouts->join_ns;
}

static void prepare_send(struct coordinator *c, uint32_t tp_rank)
{
    c->members[tp_rank].reply_due_ns = c->clock.now_ns + phase_timeout_ns(c);
    channel_send(&c->channels.to_ranks[tp_rank],
                 (struct message){MESSAGE_PREPARE, c->epoch, .prepare = {c->phase, c->pool}});
}

void forming_handle_joined(struct coordinator *c, uint32_t tp_rank)
{
    c->members[tp_rank].is_present = true;
    prepare_send(c, tp_rank);
}

static void phase_begin(struct coordinator *c, enum phase phase)
{
    c->phase = phase;
    for (uint32_t tp_rank = 0; tp_rank < c->config->limits.ranks; tp_rank++) {
        if (c->members[tp_rank].is_present)
            prepare_send(c, tp_rank);
    }
}

static void member_leave(struct member *member)
{
    *member = (struct member){.join_due_ns = member->join_due_ns, .reply_due_ns = CLOCK_NEVER};
}

/* Each rank has its own deadline, so a rank that is lost late in an epoch still has its full time.
 * A group that is given up waits with no deadline. */
static void join_deadlines_start(struct coordinator *c)
{
    const struct timeouts *timeouts = &c->config->timeouts;
    uint64_t timeout_ns = c->has_been_ready ? timeouts->recovery_ns : timeouts->join_ns;
    for (uint32_t tp_rank = 0; tp_rank < c->config->limits.ranks; tp_rank++) {
        struct member *member = &c->members[tp_rank];
        if (!member->is_present && member->join_due_ns == CLOCK_NEVER && !c->is_given_up)
            member->join_due_ns = c->clock.now_ns + timeout_ns;
    }
}

static void epoch_begin(struct coordinator *c)
{
    c->state = STATE_FORMING;
    c->epoch++;
    c->steps_sent = c->steps_done = 0;
    c->transport_failure_due_ns = CLOCK_NEVER;
    for (uint32_t tp_rank = 0; tp_rank < c->config->limits.ranks; tp_rank++) {
        c->members[tp_rank].steps_done = 0;
        c->members[tp_rank].is_in_all_reduce = false;
        c->members[tp_rank].join_due_ns = CLOCK_NEVER;
    }
    join_deadlines_start(c);
    phase_begin(c, PHASE_OPEN);
}

static void ranks_restart(struct coordinator *c, uint64_t mask)
{
    for (uint32_t tp_rank = 0; tp_rank < c->config->limits.ranks; tp_rank++) {
        if (mask >> tp_rank & c->members[tp_rank].is_present) {
            member_leave(&c->members[tp_rank]);
            channel_send(&c->channels.to_ranks[tp_rank],
                         (struct message){MESSAGE_RANK_RESTART, .rank_restart = {c->transport}});
        }
    }
}

void forming_stop_ranks(struct coordinator *c)
{
    c->state = STATE_STOPPED;
    for (uint32_t tp_rank = 0; tp_rank < c->config->limits.ranks; tp_rank++)
        channel_send(&c->channels.to_ranks[tp_rank],
                     (struct message){MESSAGE_RANK_STOP, .rank_stop = {&c->cause}});
}

/* ---- Losing the group ---- */

static void group_lost_send(struct coordinator *c)
{
    if (c->state != STATE_READY)
        return;
    c->lost_error = c->cause;
    c->awaits_ack = true;
    channel_send(c->channels.to_scheduler,
                 (struct message){MESSAGE_GROUP_LOST, .group_lost = {&c->lost_error}});
}

static void group_given_up_send(struct coordinator *c)
{
    c->must_send_given_up = false;
    c->given_up_error = c->cause;
    channel_send(c->channels.to_scheduler,
                 (struct message){MESSAGE_GROUP_GIVEN_UP, .group_given_up = {&c->given_up_error}});
}

void forming_give_up(struct coordinator *c)
{
    if (c->has_been_ready) {
        c->cause.status = TROUPE_DEVICE; /* a rank's own status might suggest a bad request */
        log_write(&c->config->log, TROUPE_LOG_ERROR, "%s", c->cause.message);
    }
    if (!c->has_been_ready || c->config->limits.replicas == 1) {
        group_given_up_send(c);
        forming_stop_ranks(c);
        return;
    }
    group_lost_send(c);
    c->is_given_up = c->must_send_given_up = true;
    if (!c->awaits_ack)
        group_given_up_send(c);
    epoch_begin(c);
}

void forming_lose_group(struct coordinator *c, const struct error *error)
{
    const struct timeouts *timeouts = &c->config->timeouts;
    if (c->state == STATE_READY && c->steps_sent == c->steps_done)
        backoff_note_working(&c->backoff, c->clock.real_ns);
    bool is_too_often = backoff_count_loss(&c->backoff, timeouts, c->clock.real_ns);
    if (c->is_given_up) {
        log_write(&c->config->log, TROUPE_LOG_WARNING, "%s", error->message);
        epoch_begin(c);
        return;
    }
    /* While the group forms again, the first error stays the cause. A later one replaces it only if
     * it reports corruption, such as a changed model file, or is one loss too many. */
    if (c->state == STATE_READY || !c->has_been_ready || is_too_often ||
        error->status == TROUPE_CORRUPT)
        c->cause = *error;
    if (is_too_often)
        error_prepend(&c->cause, "%s was lost %u times in a row, and is given up", c->name,
                      c->backoff.losses_in_a_row);
    if (is_too_often || !c->has_been_ready || timeouts->recovery_ns == 0) {
        forming_give_up(c);
        return;
    }
    log_write(&c->config->log, TROUPE_LOG_WARNING, "%.*s. Waiting up to %g s for %s to form",
              error_sentence_size(error), error->message, seconds(timeouts->recovery_ns), c->name);
    group_lost_send(c);
    epoch_begin(c);
}

/* A transport is kept once it has passed its test. Until then, each failure restarts every rank
 * with the next transport, since NCCL reads its settings only once. False if there is no next. */
static bool transport_fall_back(struct coordinator *c, const struct error *error)
{
    /* TROUPE_NOT_FOUND means that NCCL is not installed. */
    enum transport next = error->status == TROUPE_NOT_FOUND ? TRANSPORT_HOST : c->transport + 1;
    if (c->has_been_ready || c->phase != PHASE_CONNECT || next > c->config->transports.last ||
        next == c->transport)
        return false;
    log_write(&c->config->log, TROUPE_LOG_WARNING, "%.*s. Trying again %s",
              error_sentence_size(error), error->message, transport_name(next));
    c->transport = next;
    ranks_restart(c, UINT64_MAX);
    epoch_begin(c);
    return true;
}

void forming_handle_transport_failure(struct coordinator *c, const struct error *error)
{
    if (!transport_fall_back(c, error))
        forming_lose_group(c, error);
}

void forming_handle_rank_failure(struct coordinator *c, uint32_t tp_rank, const struct error *error)
{
    member_leave(&c->members[tp_rank]);
    /* Ranks do not depend on each other until they connect. So when a machine dies, all of its
     * ranks count as one loss. */
    if (c->state == STATE_FORMING && c->phase == PHASE_OPEN && c->has_been_ready)
        log_write(&c->config->log, c->is_given_up ? TROUPE_LOG_INFO : TROUPE_LOG_WARNING, "%s",
                  error->message);
    else
        forming_handle_transport_failure(c, error); /* a bad transport can crash a rank too */
}

/* For an excused loss. If the group was about to be given up for that loss, it now keeps trying. */
static void loss_count_reset(struct coordinator *c)
{
    uint64_t recovery_ns = c->config->timeouts.recovery_ns;
    if (c->must_send_given_up && c->backoff.losses_in_a_row > GROUP_MAX_LOSSES && recovery_ns > 0) {
        log_write(&c->config->log, TROUPE_LOG_WARNING,
                  "%s is kept, since a request may be the cause", c->name);
        c->is_given_up = c->must_send_given_up = false;
    }
    backoff_reset(&c->backoff);
}

void forming_handle_ack(struct coordinator *c, struct group_lost_ack_payload ack)
{
    c->awaits_ack = false;
    if (ack.is_excused)
        loss_count_reset(c);
    if (c->must_send_given_up)
        group_given_up_send(c);
}

/* ---- Advancing through the phases ---- */

static struct rank_report reports_add(const struct coordinator *c)
{
    struct rank_report sum = {0};
    for (uint32_t tp_rank = 0; tp_rank < c->config->limits.ranks; tp_rank++)
        rank_report_add(&sum, &c->members[tp_rank].report);
    return sum;
}

static bool reports_agree(struct coordinator *c)
{
    const struct rank_report *first = c->report.device.kind[0] ? &c->report : &c->members[0].report;
    for (uint32_t tp_rank = 0; tp_rank < c->config->limits.ranks; tp_rank++) {
        struct error error;
        if (!rank_report_check(&c->members[tp_rank].report, c->first_global_rank + tp_rank, first,
                               c->first_global_rank, &error)) {
            ranks_restart(c, UINT64_C(1) << tp_rank);
            forming_lose_group(c, &error);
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
        for (uint32_t tp_rank = 0; tp_rank < c->config->limits.ranks; tp_rank++)
            c->weights_digests[tp_rank] = c->members[tp_rank].report.weights_digest;
    }
    c->state = STATE_READY;
    c->has_been_ready = true;
    c->is_given_up = false;
    backoff_note_ready(&c->backoff, c->clock.real_ns);
    c->step_due_ns = CLOCK_NEVER;
    channel_send(
        c->channels.to_scheduler,
        (struct message){MESSAGE_GROUP_READY, .group_ready = {&c->report, c->weights_digests}});
}

static void phase_end(struct coordinator *c)
{
    if (c->phase == PHASE_OPEN && !reports_agree(c))
        return;
    if (c->phase == PHASE_LOAD && !c->has_been_ready)
        c->pool = reports_add(c).pool;
    if (c->phase < PHASE_WARM_UP)
        phase_begin(c, c->phase + 1);
    else if (!c->awaits_ack)
        group_ready(c);
}

static void absent_ranks_time_out(struct coordinator *c, uint64_t absent)
{
    const struct timeouts *timeouts = &c->config->timeouts;
    struct error cause = c->cause;
    if (c->has_been_ready)
        error_format(&c->cause, TROUPE_DEVICE, NULL,
                     "%.*s. Then %s did not come back within --recovery-window, %g s",
                     error_sentence_size(&cause), cause.message, members_name(c, absent).text,
                     seconds(timeouts->recovery_ns));
    else
        error_format(&c->cause, TROUPE_TIMEOUT, "join_timeout_s",
                     "%s did not join within --join-timeout, %g s", members_name(c, absent).text,
                     seconds(timeouts->join_ns));
    forming_give_up(c);
}

static void late_ranks_time_out(struct coordinator *c, uint64_t late)
{
    struct error error;
    error_format(&error, TROUPE_TIMEOUT, NULL, "%s did not finish %s within %g s",
                 members_name(c, late).text, phase_name(c->phase), seconds(phase_timeout_ns(c)));
    if (transport_fall_back(c, &error))
        return;
    ranks_restart(c, late);
    forming_lose_group(c, &error);
}

static bool is_backing_off(const struct coordinator *c)
{
    return c->phase == PHASE_OPEN && c->backoff.retry_ns > c->clock.real_ns;
}

void forming_advance(struct coordinator *c)
{
    join_deadlines_start(c);
    uint64_t late = members_at_fault(c, members_where(c, is_late));
    uint64_t absent = members_where(c, is_absent_too_long);
    if (absent)
        absent_ranks_time_out(c, absent);
    else if (late)
        late_ranks_time_out(c, late);
    else if (!members_where(c, is_awaited) && !is_backing_off(c))
        phase_end(c);
}

uint64_t forming_due_ns(const struct coordinator *c)
{
    uint64_t due_ns = CLOCK_NEVER;
    for (uint32_t tp_rank = 0; tp_rank < c->config->limits.ranks; tp_rank++) {
        const struct member *member = &c->members[tp_rank];
        due_ns = MIN(due_ns, member->is_present ? member->reply_due_ns : member->join_due_ns);
    }
    if (is_backing_off(c))
        due_ns = MIN(due_ns, c->clock.now_ns + (c->backoff.retry_ns - c->clock.real_ns));
    return due_ns;
}

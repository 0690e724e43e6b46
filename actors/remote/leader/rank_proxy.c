/* The switchboard actor. A turn passes on the coordinator's mail, then fills empty seats, and then
 * hears the links. So mail for a rank that has gone is dropped before another can take its seat. */
#include "actors/remote/leader/rank_proxy.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RESTART_PAUSE_NS (500 * NS_PER_MS)
#define REAP_PAUSE_NS (20 * NS_PER_MS)
#define FAREWELL_PATIENCE_NS (2 * NS_PER_S)

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is a name to declare */
#define FOR_EACH_SEAT(each, board)                                                               \
    for (struct seat *each = (board)->seats; each < (board)->seats + (board)->welcome.all_ranks; \
         each++)
#define FOR_EACH_MEMBER(each, group) \
    for (struct seat *each = (group)->seats; each < (group)->seats + (group)->adder.ranks; each++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct hearing {
    struct switchboard *board;
    struct seat *seat;
};

static void seat_name(struct seat *seat, const char *place, const char *device)
{
    bool is_cpu = strcmp(device, "cpu") == 0;
    snprintf(seat->name, sizeof seat->name, "rank %u (%.80s, %s%.15s)", seat->rank, place,
             is_cpu ? "CPU" : "GPU ", is_cpu ? "" : device);
}

static struct seat_group *group_of(const struct switchboard *board, const struct seat *seat)
{
    return &board->groups[seat->rank / board->welcome.terms.ranks];
}

static struct welcome welcome_for(const struct switchboard *board, const struct seat *seat)
{
    struct welcome welcome = board->welcome;
    welcome.rank = seat->rank;
    welcome.terms.transport = group_of(board, seat)->transport;
    welcome.terms.weights_digest = seat->weights_digest;
    return welcome;
}

/* Of one group, or with NULL of all. */
static void groups_end(struct switchboard *board, const struct seat_group *only,
                       const struct error *why)
{
    bool is_last = true;
    FOR_EACH_SEAT (seat, board) {
        struct seat_group *group = group_of(board, seat);
        group->has_ended |= !only || group == only;
        is_last &= group->has_ended;
        if (group->has_ended && seat->link.is_open) {
            farewell_post(&seat->link, why);
            link_flush(&seat->link);
        }
    }
    if (is_last)
        lobby_close(&board->lobby);
    uint64_t deadline_ns = clock_now_ns() + FAREWELL_PATIENCE_NS;
    FOR_EACH_SEAT (seat, board) {
        if (!group_of(board, seat)->has_ended)
            continue;
        if (seat->link.is_open && !seat->device)
            link_linger(&seat->link, deadline_ns);
        seat_clear(seat);
    }
}

/* ---- The coordinator's mail ---- */

/* The ranks of this host use the interface by which others have reached it. */
static struct route route_find(const struct seat_group *group, const struct seat *seat)
{
    struct route route = {{"lo"}, false};
    uint64_t identity = seat->report.device.identity;
    FOR_EACH_MEMBER (other, group) {
        if (other->interface.name[0])
            route.interface = other->interface;
        route.shares_gpu |= other != seat && identity && other->report.device.identity == identity;
    }
    return route;
}

static void coordinator_hear(struct switchboard *board, struct seat *seat, struct message message)
{
    struct seat_group *group = group_of(board, seat);
    if (message.kind == MESSAGE_DISMISS && message.error) {
        groups_end(board, group, message.error);
    } else if (message.kind == MESSAGE_DISMISS) {
        seat->is_dismissed = true;
        group->transport = message.number;
    } else if (seat->link.is_open) {
        if (message.epoch > group->epoch)
            adder_reset(&group->adder);
        group->epoch = MAX(group->epoch, message.epoch);
        seat_relay(seat, message,
                   message.kind == MESSAGE_PREPARE ? route_find(group, seat) : (struct route){0});
    }
}

/* Seats are cleared last, so that a rank which the group ends with is still there to be told why.
 */
static void mail_pass(struct switchboard *board)
{
    FOR_EACH_SEAT (seat, board) {
        for (struct message message; edge_receive(seat->from_coordinator, &message);)
            coordinator_hear(board, seat, message);
    }
    FOR_EACH_SEAT (seat, board) {
        if (seat->is_dismissed)
            seat_clear(seat);
        seat->is_dismissed = false;
    }
}

/* ---- Empty seats ---- */

static void child_seat(struct switchboard *board, struct seat *seat)
{
    bool started = helper_start(&board->helper, seat->device, &seat->child, &seat->link,
                                board->setting->allocator, &seat->error);
    seat->next_start_ns = board->watch.now_ns + RESTART_PAUSE_NS;
    char place[32];
    snprintf(place, sizeof place, "process %d", (int)seat->child.pid);
    seat_name(seat, started ? place : "not started", seat->device);
    if (!started) {
        edge_send(seat->to_coordinator, (struct message){.kind = MESSAGE_RANK_JOINED});
        seat->phase = PHASES;
        seat_fail(seat);
        return;
    }
    log_write(&board->setting->log, TROUPE_LOG_DEBUG, "%s has started", seat->name);
    struct welcome welcome = welcome_for(board, seat);
    welcome.terms.threads = board->child_threads;
    welcome.terms.sharers = seat->sharers;
    seat_take(seat, &welcome, &board->watch);
}

/* The one before must have ended first, or it would still hold the device's memory. */
static uint64_t child_restart(struct switchboard *board, struct seat *seat)
{
    if (!child_await(&seat->child, 0))
        return board->watch.now_ns + REAP_PAUSE_NS;
    if (group_of(board, seat)->has_ended)
        return CLOCK_NEVER;
    if (seat->next_start_ns <= board->watch.now_ns)
        child_seat(board, seat);
    return seat->next_start_ns;
}

static struct seat *seat_find(struct switchboard *board, uint32_t wanted, struct error *error)
{
    uint32_t ranks = board->welcome.all_ranks;
    if (wanted >= ranks || (wanted > 0 && board->seats[wanted].device)) {
        error_format(error, TROUPE_INVALID, NULL,
                     "rank %u is not one that this leader, with %u in all, waits for", wanted,
                     ranks);
        return NULL;
    }
    bool may_come_free = false;
    FOR_EACH_SEAT (seat, board) {
        if (seat->device || group_of(board, seat)->has_ended || (wanted && wanted != seat->rank))
            continue;
        if (!seat->link.is_open)
            return seat;
        may_come_free = true;
    }
    if (!may_come_free) {
        error_format(error, TROUPE_INVALID, NULL,
                     "the leader's engine has failed. Start the leader again");
        return NULL;
    }
    error_format(error, TROUPE_BUSY, NULL, "the leader has a worker for %s already",
                 wanted ? "that rank" : "every rank");
    return NULL;
}

static void guest_seat(struct switchboard *board, struct guest *guest)
{
    const struct join *join = &guest->join;
    struct error error;
    struct seat *seat = seat_find(board, join->rank, &error);
    if (!seat) {
        lobby_refuse(&board->lobby, guest, &error);
        return;
    }
    char place[80];
    snprintf(place, sizeof place, "host %s", join->host);
    seat_name(seat, place, join->device);
    log_write(&board->setting->log, TROUPE_LOG_INFO, "%s has joined from %s", seat->name,
              guest->peer.text);
    struct welcome welcome = welcome_for(board, seat);
    seat->interface = address_interface(guest->link.fd);
    seat->link = guest->link;
    guest->link = (struct link){0};
    seat_take(seat, &welcome, &board->watch);
}

/* ---- Links ---- */

static bool frame_hear(void *context, const struct frame *frame, struct error *error)
{
    struct switchboard *board = ((struct hearing *)context)->board;
    struct seat *from = ((struct hearing *)context)->seat;
    if (frame->header.kind != FRAME_PART)
        return seat_hear(from, frame, &board->setting->log, error);
    struct seat_group *group = group_of(board, from);
    if (frame->header.tag != group->epoch)
        return true;
    const float *sum;
    if (!adder_add(&group->adder, (uint32_t)(from - group->seats), frame, &sum, error))
        return false;
    FOR_EACH_MEMBER (seat, group) {
        if (sum && seat->link.is_open)
            link_post(&seat->link, FRAME_SUM, group->epoch, sum, frame->header.size);
    }
    return true;
}

static void seat_listen(struct switchboard *board, struct seat *seat)
{
    size_t max_bytes = results_or_part_max_bytes(&board->welcome.terms.limits);
    struct error *error = &seat->error;
    if (frames_hear(&seat->link, max_bytes, frame_hear, &(struct hearing){board, seat}, error) &&
        pulse_keep(&seat->pulse, &seat->link, &board->watch, (struct heartbeat){0}, error))
        return;
    helper_ending_explain(&seat->child, &seat->link, error);
    seat_fail(seat);
}

static void loading_publish(const struct switchboard *board)
{
    struct heartbeat sum = {0};
    FOR_EACH_SEAT (seat, board) {
        sum.loaded_bytes += seat->loading.loaded_bytes;
        sum.total_bytes += seat->loading.total_bytes;
    }
    stat_set(&board->setting->stats->loaded_bytes, sum.loaded_bytes);
    stat_set(&board->setting->stats->total_load_bytes, sum.total_bytes);
}

static uint64_t switchboard_step(void *state, uint64_t now_ns)
{
    struct switchboard *board = state;
    watch_wind(&board->watch, now_ns);
    mail_pass(board);

    uint64_t due_ns = CLOCK_NEVER;
    FOR_EACH_SEAT (seat, board) {
        uint64_t restart_ns =
            seat->device && !seat->link.is_open ? child_restart(board, seat) : CLOCK_NEVER;
        due_ns = MIN(due_ns, restart_ns);
    }
    struct guest *guest = lobby_next(&board->lobby);
    if (guest)
        guest_seat(board, guest);

    FOR_EACH_SEAT (seat, board) {
        if (seat->link.is_open)
            seat_listen(board, seat);
    }
    FOR_EACH_SEAT (seat, board) {
        if (seat->link.is_open) {
            link_flush(&seat->link);
            due_ns = MIN(due_ns, pulse_due_ns(&seat->pulse));
        }
    }
    loading_publish(board);
    return watch_next_turn_ns(&board->watch, MIN(due_ns, lobby_due_ns(&board->lobby)));
}

static void switchboard_park(void *state, uint64_t deadline_ns)
{
    struct switchboard *board = state;
    struct pollfd *next = board->descriptors;
    *next++ = (struct pollfd){board->event_fd, POLLIN, 0};
    FOR_EACH_SEAT (seat, board)
        *next++ = link_interest(&seat->link);
    lobby_interests(&board->lobby, next);
    descriptors_wait(board->descriptors, (size_t)(next - board->descriptors) + LOBBY_DESCRIPTORS,
                     deadline_ns);
    if (board->descriptors[0].revents)
        eventfd_read(board->event_fd, &(eventfd_t){0});
}

/* ---- Opening and closing ---- */

static void group_make(struct seat_group *group, const struct switchboard_config *config,
                       struct coordinator *coordinator, struct arena *arena)
{
    const struct rank_terms *terms = &config->welcome.terms;
    for (uint32_t member = 0; member < terms->ranks; member++) {
        uint32_t rank = coordinator->first_rank + member;
        const char *device = rank < config->device_count ? config->devices[rank] : NULL;
        group->seats[member] = (struct seat){
            .rank = rank,
            .from_coordinator = &coordinator->to_ranks[member],
            .to_coordinator = &coordinator->from_ranks[member],
            .first_result = (size_t)member * terms->limits.max_samples,
            .device = device ? arena_copy(arena, device, strlen(device)) : NULL,
            .sharers = device ? config->sharers[rank] : 1,
        };
    }
    group->transport = terms->transport;
    adder_init(&group->adder, arena, terms->ranks);
    coordinator->unsummed = &group->adder.missing;
}

static bool seats_make(struct switchboard *board, const struct switchboard_config *config,
                       struct wiring *wiring, struct arena *arena)
{
    uint32_t ranks = config->welcome.all_ranks;
    board->seats = arena_new(arena, ranks, sizeof *board->seats);
    board->groups = arena_new(arena, wiring->replica_count, sizeof *board->groups);
    board->descriptors =
        arena_new(arena, 1 + ranks + LOBBY_DESCRIPTORS, sizeof *board->descriptors);
    for (uint32_t i = 0; !arena->failed && i < wiring->replica_count; i++) {
        board->groups[i].seats = board->seats + wiring->coordinators[i].first_rank;
        group_make(&board->groups[i], config, &wiring->coordinators[i], arena);
    }
    return !arena->failed;
}

static bool switchboard_fill(struct switchboard *board, const struct switchboard_config *config,
                             struct error *error)
{
    if (!helper_init(&board->helper, config->model, config->folder, config->random_weights,
                     error) ||
        (config->listen && !lobby_open(&board->lobby, config->listen, error)))
        return false;
    board->event_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (board->event_fd >= 0)
        return true;
    error_format_errno(error, errno, "making an eventfd");
    lobby_close(&board->lobby);
    return false;
}

struct switchboard *switchboard_open(const struct switchboard_config *config, struct wiring *wiring,
                                     struct arena *arena, struct error *error)
{
    const struct setting *setting = wiring->scheduler.setting;
    struct switchboard *board = arena_new(arena, 1, sizeof *board);
    if (!board || !seats_make(board, config, wiring, arena)) {
        (void)error_no_memory(error);
        return NULL;
    }
    board->setting = setting;
    board->welcome = config->welcome;
    board->watch.shortest_ns = config->welcome.silence_ns;
    board->child_threads = config->child_threads;
    board->lobby = (struct lobby){setting->allocator, setting->log, &board->watch, config->key,
                                  .identity = config->welcome.identity};
    if (!switchboard_fill(board, config, error))
        return NULL;
    struct stage *stage = wiring_stage(wiring, ROLE_COORDINATOR);
    stage_add(stage, (struct actor){switchboard_step, board});
    stage->park = switchboard_park;
    stage->doorbell.event_fd = &board->event_fd;
    return board;
}

void switchboard_close(struct switchboard *board, const struct error *why)
{
    if (!board)
        return;
    groups_end(board, NULL, why);
    FOR_EACH_SEAT (seat, board)
        child_await(&seat->child, HELPER_CLOSING_WAIT_MS);
    close(board->event_fd);
}

/* The rank proxy actor. A turn passes on the coordinator's mail, then fills empty seats, and then
 * hears the links. So mail for a rank that has gone is dropped before another can take its seat. */
#include "actors/remote/leader/rank_proxy.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RESTART_PAUSE_NS (500 * NS_PER_MS)
#define REAP_PAUSE_NS (20 * NS_PER_MS)
#define FAREWELL_TIMEOUT_NS (2 * NS_PER_S)

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is a name to declare */
#define FOR_EACH_REMOTE_RANK(each, board)                  \
    for (struct remote_rank *each = (board)->remote_ranks; \
         each < (board)->remote_ranks + (board)->welcome.all_ranks; each++)
#define FOR_EACH_MEMBER(each, group)                       \
    for (struct remote_rank *each = (group)->remote_ranks; \
         each < (group)->remote_ranks + (group)->host_reduce.ranks; each++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct hearing {
    struct rank_proxy *board;
    struct remote_rank *remote_rank;
};

static void remote_rank_name(struct remote_rank *remote_rank, const char *place, const char *device)
{
    bool is_cpu = strcmp(device, "cpu") == 0;
    snprintf(remote_rank->name, sizeof remote_rank->name, "rank %u (%.80s, %s%.15s)",
             remote_rank->rank, place, is_cpu ? "CPU" : "GPU ", is_cpu ? "" : device);
}

static struct remote_rank_group *group_of(const struct rank_proxy *board,
                                          const struct remote_rank *remote_rank)
{
    return &board->groups[remote_rank->rank / board->welcome.rank_config.ranks];
}

static struct welcome welcome_for(const struct rank_proxy *board,
                                  const struct remote_rank *remote_rank)
{
    struct welcome welcome = board->welcome;
    welcome.rank = remote_rank->rank;
    welcome.rank_config.transport = group_of(board, remote_rank)->transport;
    welcome.rank_config.weights_digest = remote_rank->weights_digest;
    return welcome;
}

/* Of one group, or with NULL of all. */
static void groups_end(struct rank_proxy *board, const struct remote_rank_group *only,
                       const struct error *why)
{
    bool is_last = true;
    FOR_EACH_REMOTE_RANK(remote_rank, board)
    {
        struct remote_rank_group *group = group_of(board, remote_rank);
        group->has_ended |= !only || group == only;
        is_last &= group->has_ended;
        if (group->has_ended && remote_rank->link.is_open) {
            farewell_post(&remote_rank->link, why);
            link_flush(&remote_rank->link);
        }
    }
    if (is_last)
        listener_close(&board->listener);
    uint64_t deadline_ns = clock_now_ns() + FAREWELL_TIMEOUT_NS;
    FOR_EACH_REMOTE_RANK(remote_rank, board)
    {
        if (!group_of(board, remote_rank)->has_ended)
            continue;
        if (remote_rank->link.is_open && !remote_rank->device)
            link_linger(&remote_rank->link, deadline_ns);
        remote_rank_clear(remote_rank);
    }
}

/* ---- The coordinator's mail ---- */

/* The ranks of this host use the interface by which others have reached it. */
static struct route route_find(const struct remote_rank_group *group,
                               const struct remote_rank *remote_rank)
{
    struct route route = {{"lo"}, false};
    uint64_t identity = remote_rank->report.device.identity;
    FOR_EACH_MEMBER (other, group) {
        if (other->interface.name[0])
            route.interface = other->interface;
        route.shares_gpu |=
            other != remote_rank && identity && other->report.device.identity == identity;
    }
    return route;
}

static void coordinator_handle(struct rank_proxy *board, struct remote_rank *remote_rank,
                               struct message message)
{
    struct remote_rank_group *group = group_of(board, remote_rank);
    if (message.kind == MESSAGE_RANK_STOP && message.error) {
        groups_end(board, group, message.error);
    } else if (message.kind == MESSAGE_RANK_STOP) {
        remote_rank->is_stopped = true;
        group->transport = message.number;
    } else if (remote_rank->link.is_open) {
        if (message.epoch > group->epoch)
            host_reduce_reset(&group->host_reduce);
        group->epoch = MAX(group->epoch, message.epoch);
        remote_rank_forward(remote_rank, message,
                            message.kind == MESSAGE_PREPARE ? route_find(group, remote_rank)
                                                            : (struct route){0});
    }
}

/* Seats are cleared last, so that a rank which the group ends with is still there to be told why.
 */
static void mail_pass(struct rank_proxy *board)
{
    FOR_EACH_REMOTE_RANK(remote_rank, board)
    {
        for (struct message message; edge_receive(remote_rank->from_coordinator, &message);)
            coordinator_handle(board, remote_rank, message);
    }
    FOR_EACH_REMOTE_RANK(remote_rank, board)
    {
        if (remote_rank->is_stopped)
            remote_rank_clear(remote_rank);
        remote_rank->is_stopped = false;
    }
}

/* ---- Empty seats ---- */

static void child_attach(struct rank_proxy *board, struct remote_rank *remote_rank)
{
    bool started =
        rank_process_start(&board->rank_process, remote_rank->device, &remote_rank->child,
                           &remote_rank->link, board->config->allocator, &remote_rank->error);
    remote_rank->next_start_ns = board->watch.now_ns + RESTART_PAUSE_NS;
    char place[32];
    snprintf(place, sizeof place, "process %d", (int)remote_rank->child.pid);
    remote_rank_name(remote_rank, started ? place : "not started", remote_rank->device);
    if (!started) {
        edge_send(remote_rank->to_coordinator, (struct message){.kind = MESSAGE_RANK_JOINED});
        remote_rank->phase = PHASES;
        remote_rank_fail(remote_rank);
        return;
    }
    log_write(&board->config->log, TROUPE_LOG_DEBUG, "%s has started", remote_rank->name);
    struct welcome welcome = welcome_for(board, remote_rank);
    welcome.rank_config.threads = board->child_threads;
    welcome.rank_config.sharers = remote_rank->sharers;
    remote_rank_take(remote_rank, &welcome, &board->watch);
}

/* The one before must have ended first, or it would still hold the device's memory. */
static uint64_t child_restart(struct rank_proxy *board, struct remote_rank *remote_rank)
{
    if (!child_await(&remote_rank->child, 0))
        return board->watch.now_ns + REAP_PAUSE_NS;
    if (group_of(board, remote_rank)->has_ended)
        return CLOCK_NEVER;
    if (remote_rank->next_start_ns <= board->watch.now_ns)
        child_attach(board, remote_rank);
    return remote_rank->next_start_ns;
}

static struct remote_rank *remote_rank_find(struct rank_proxy *board, uint32_t wanted,
                                            struct error *error)
{
    uint32_t ranks = board->welcome.all_ranks;
    if (wanted >= ranks || (wanted > 0 && board->remote_ranks[wanted].device)) {
        error_format(error, TROUPE_INVALID, NULL,
                     "rank %u is not one that this leader, with %u in all, waits for", wanted,
                     ranks);
        return NULL;
    }
    bool may_come_free = false;
    FOR_EACH_REMOTE_RANK(remote_rank, board)
    {
        if (remote_rank->device || group_of(board, remote_rank)->has_ended ||
            (wanted && wanted != remote_rank->rank))
            continue;
        if (!remote_rank->link.is_open)
            return remote_rank;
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

static void joiner_attach(struct rank_proxy *board, struct joiner *joiner)
{
    const struct join *join = &joiner->join;
    struct error error;
    struct remote_rank *remote_rank = remote_rank_find(board, join->rank, &error);
    if (!remote_rank) {
        listener_refuse(&board->listener, joiner, &error);
        return;
    }
    char place[80];
    snprintf(place, sizeof place, "host %s", join->host);
    remote_rank_name(remote_rank, place, join->device);
    log_write(&board->config->log, TROUPE_LOG_INFO, "%s has joined from %s", remote_rank->name,
              joiner->peer.text);
    struct welcome welcome = welcome_for(board, remote_rank);
    remote_rank->interface = address_interface(joiner->link.fd);
    remote_rank->link = joiner->link;
    joiner->link = (struct link){0};
    remote_rank_take(remote_rank, &welcome, &board->watch);
}

/* ---- Links ---- */

static bool frame_handle(void *context, const struct frame *frame, struct error *error)
{
    struct rank_proxy *board = ((struct hearing *)context)->board;
    struct remote_rank *from = ((struct hearing *)context)->remote_rank;
    if (frame->header.kind != FRAME_PART)
        return remote_rank_handle(from, frame, &board->config->log, error);
    struct remote_rank_group *group = group_of(board, from);
    if (frame->header.tag != group->epoch)
        return true;
    const float *sum;
    if (!host_reduce_add(&group->host_reduce, (uint32_t)(from - group->remote_ranks), frame, &sum,
                         error))
        return false;
    FOR_EACH_MEMBER (remote_rank, group) {
        if (sum && remote_rank->link.is_open)
            link_post(&remote_rank->link, FRAME_ALL_REDUCE, group->epoch, sum, frame->header.size);
    }
    return true;
}

static void remote_rank_listen(struct rank_proxy *board, struct remote_rank *remote_rank)
{
    size_t max_bytes = results_or_part_max_bytes(&board->welcome.rank_config.limits);
    struct error *error = &remote_rank->error;
    if (frames_handle(&remote_rank->link, max_bytes, frame_handle,
                      &(struct hearing){board, remote_rank}, error) &&
        heartbeat_keep(&remote_rank->heartbeat, &remote_rank->link, &board->watch,
                       (struct load_progress){0}, error))
        return;
    rank_process_ending_explain(&remote_rank->child, &remote_rank->link, error);
    remote_rank_fail(remote_rank);
}

static void loading_publish(const struct rank_proxy *board)
{
    struct load_progress sum = {0};
    FOR_EACH_REMOTE_RANK(remote_rank, board)
    {
        sum.loaded_bytes += remote_rank->loading.loaded_bytes;
        sum.total_bytes += remote_rank->loading.total_bytes;
    }
    stat_set(&board->config->stats->loaded_bytes, sum.loaded_bytes);
    stat_set(&board->config->stats->total_load_bytes, sum.total_bytes);
}

static uint64_t rank_proxy_step(void *state, uint64_t now_ns)
{
    struct rank_proxy *board = state;
    watch_wind(&board->watch, now_ns);
    mail_pass(board);

    uint64_t due_ns = CLOCK_NEVER;
    FOR_EACH_REMOTE_RANK(remote_rank, board)
    {
        uint64_t restart_ns = remote_rank->device && !remote_rank->link.is_open
                                  ? child_restart(board, remote_rank)
                                  : CLOCK_NEVER;
        due_ns = MIN(due_ns, restart_ns);
    }
    struct joiner *joiner = listener_next(&board->listener);
    if (joiner)
        joiner_attach(board, joiner);

    FOR_EACH_REMOTE_RANK(remote_rank, board)
    {
        if (remote_rank->link.is_open)
            remote_rank_listen(board, remote_rank);
    }
    FOR_EACH_REMOTE_RANK(remote_rank, board)
    {
        if (remote_rank->link.is_open) {
            link_flush(&remote_rank->link);
            due_ns = MIN(due_ns, heartbeat_due_ns(&remote_rank->heartbeat));
        }
    }
    loading_publish(board);
    return watch_next_turn_ns(&board->watch, MIN(due_ns, listener_due_ns(&board->listener)));
}

static void rank_proxy_park(void *state, uint64_t deadline_ns)
{
    struct rank_proxy *board = state;
    struct pollfd *next = board->descriptors;
    *next++ = (struct pollfd){board->event_fd, POLLIN, 0};
    FOR_EACH_REMOTE_RANK(remote_rank, board)
    *next++ = link_pollfd(&remote_rank->link);
    listener_interests(&board->listener, next);
    descriptors_wait(board->descriptors, (size_t)(next - board->descriptors) + LISTENER_DESCRIPTORS,
                     deadline_ns);
    if (board->descriptors[0].revents)
        eventfd_read(board->event_fd, &(eventfd_t){0});
}

/* ---- Opening and closing ---- */

static void group_make(struct remote_rank_group *group,
                       const struct rank_proxy_config *proxy_config,
                       struct coordinator *coordinator, struct arena *arena)
{
    const struct rank_config *rank_config = &proxy_config->welcome.rank_config;
    for (uint32_t member = 0; member < rank_config->ranks; member++) {
        uint32_t rank = coordinator->first_rank + member;
        const char *device = rank < proxy_config->device_count ? proxy_config->devices[rank] : NULL;
        group->remote_ranks[member] = (struct remote_rank){
            .rank = rank,
            .from_coordinator = &coordinator->to_ranks[member],
            .to_coordinator = &coordinator->from_ranks[member],
            .first_result = (size_t)member * rank_config->limits.max_samples,
            .device = device ? arena_copy(arena, device, strlen(device)) : NULL,
            .sharers = device ? proxy_config->sharers[rank] : 1,
        };
    }
    group->transport = rank_config->transport;
    host_reduce_init(&group->host_reduce, arena, rank_config->ranks);
    coordinator->missing_parts = &group->host_reduce.missing;
}

static bool remote_ranks_make(struct rank_proxy *board,
                              const struct rank_proxy_config *proxy_config, struct wiring *wiring,
                              struct arena *arena)
{
    uint32_t ranks = proxy_config->welcome.all_ranks;
    board->remote_ranks = arena_new(arena, ranks, sizeof *board->remote_ranks);
    board->groups = arena_new(arena, wiring->replica_count, sizeof *board->groups);
    board->descriptors =
        arena_new(arena, 1 + ranks + LISTENER_DESCRIPTORS, sizeof *board->descriptors);
    for (uint32_t i = 0; !arena->failed && i < wiring->replica_count; i++) {
        board->groups[i].remote_ranks = board->remote_ranks + wiring->coordinators[i].first_rank;
        group_make(&board->groups[i], proxy_config, &wiring->coordinators[i], arena);
    }
    return !arena->failed;
}

static bool rank_proxy_fill(struct rank_proxy *board, const struct rank_proxy_config *proxy_config,
                            struct error *error)
{
    if (!rank_process_init(&board->rank_process, proxy_config->model, proxy_config->folder,
                           proxy_config->random_weights, error) ||
        (proxy_config->listen && !listener_open(&board->listener, proxy_config->listen, error)))
        return false;
    board->event_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (board->event_fd >= 0)
        return true;
    error_format_errno(error, errno, "making an eventfd");
    listener_close(&board->listener);
    return false;
}

struct rank_proxy *rank_proxy_open(const struct rank_proxy_config *proxy_config,
                                   struct wiring *wiring, struct arena *arena, struct error *error)
{
    const struct actor_config *config = wiring->scheduler.config;
    struct rank_proxy *board = arena_new(arena, 1, sizeof *board);
    if (!board || !remote_ranks_make(board, proxy_config, wiring, arena)) {
        (void)error_no_memory(error);
        return NULL;
    }
    board->config = config;
    board->welcome = proxy_config->welcome;
    board->watch.shortest_ns = proxy_config->welcome.silence_ns;
    board->child_threads = proxy_config->child_threads;
    board->listener =
        (struct listener){config->allocator, config->log, &board->watch, proxy_config->key,
                          .identity = proxy_config->welcome.identity};
    if (!rank_proxy_fill(board, proxy_config, error))
        return NULL;
    struct stage *stage = wiring_stage(wiring, ROLE_COORDINATOR);
    stage_add(stage, (struct actor){rank_proxy_step, board});
    stage->park = rank_proxy_park;
    stage->doorbell.event_fd = &board->event_fd;
    return board;
}

void rank_proxy_close(struct rank_proxy *board, const struct error *why)
{
    if (!board)
        return;
    groups_end(board, NULL, why);
    FOR_EACH_REMOTE_RANK(remote_rank, board)
    child_await(&remote_rank->child, RANK_PROCESS_CLOSING_WAIT_MS);
    close(board->event_fd);
}

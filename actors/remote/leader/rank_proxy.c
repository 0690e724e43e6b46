/* The rank proxy actor. It first forwards the coordinators' messages, then attaches new processes,
 * and then reads the links. So a message for a rank that has gone never reaches its replacement. */
#include "actors/remote/leader/rank_proxy.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RESTART_PAUSE_NS (500 * NS_PER_MS)
#define REAP_PAUSE_NS (20 * NS_PER_MS)
#define CLOSE_TIMEOUT_NS (2 * NS_PER_S)
/* Longer than most all-reduces, which then cost no message, and well short of any timeout. */
#define LONG_WAIT_NS (20 * NS_PER_MS)

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is a name to declare */
#define FOR_EACH_REMOTE_RANK(each, proxy)                  \
    for (struct remote_rank *each = (proxy)->remote_ranks; \
         each < (proxy)->remote_ranks + (proxy)->welcome.all_ranks; each++)
#define FOR_EACH_MEMBER(each, group)                       \
    for (struct remote_rank *each = (group)->remote_ranks; \
         each < (group)->remote_ranks + (group)->host_reduce.ranks; each++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct frame_source {
    struct rank_proxy *proxy;
    struct remote_rank *remote;
};

static void remote_rank_name(struct remote_rank *remote, const char *location, const char *device)
{
    bool is_cpu = strcmp(device, "cpu") == 0;
    snprintf(remote->name, sizeof remote->name, "rank %u (%.80s, %s%.15s)",
             remote->config.global_rank, location, is_cpu ? "CPU" : "GPU ", is_cpu ? "" : device);
}

static struct remote_rank_group *group_of(const struct rank_proxy *proxy,
                                          const struct remote_rank *remote)
{
    return &proxy->groups[remote->config.global_rank / proxy->welcome.rank_config.ranks];
}

static struct welcome welcome_for(const struct rank_proxy *proxy, const struct remote_rank *remote)
{
    struct welcome welcome = proxy->welcome;
    welcome.global_rank = remote->config.global_rank;
    welcome.rank_config.transport = group_of(proxy, remote)->transport;
    welcome.rank_config.weights_digest = remote->weights_digest;
    return welcome;
}

/* Stops the ranks of one group for good, or of all groups if `only` is NULL. */
static void groups_end(struct rank_proxy *proxy, const struct remote_rank_group *only,
                       const struct error *why)
{
    bool have_all_ended = true;
    FOR_EACH_REMOTE_RANK (remote, proxy) {
        struct remote_rank_group *group = group_of(proxy, remote);
        group->has_ended |= !only || group == only;
        have_all_ended &= group->has_ended;
        if (group->has_ended && remote->link.is_open) {
            close_frame_post(&remote->link, why);
            link_flush(&remote->link);
        }
    }
    if (have_all_ended)
        listener_close(&proxy->listener);
    uint64_t deadline_ns = clock_now_ns() + CLOSE_TIMEOUT_NS;
    FOR_EACH_REMOTE_RANK (remote, proxy) {
        if (!group_of(proxy, remote)->has_ended)
            continue;
        if (remote->link.is_open && !remote->config.child_device)
            link_linger(&remote->link, deadline_ns);
        remote_rank_detach(remote);
    }
}

/* ---- The coordinators' messages ---- */

/* The leader's child ranks use the network interface by which the workers reached it. */
static struct nccl_hints nccl_hints_find(const struct remote_rank_group *group,
                                         const struct remote_rank *remote)
{
    struct nccl_hints hints = {{"lo"}, false};
    uint64_t gpu_id = remote->report.device.identity;
    FOR_EACH_MEMBER (other, group) {
        if (other->interface.name[0])
            hints.interface = other->interface;
        hints.shares_gpu |= other != remote && gpu_id && other->report.device.identity == gpu_id;
    }
    return hints;
}

static void coordinator_handle(struct rank_proxy *proxy, struct remote_rank *remote,
                               struct message message)
{
    struct remote_rank_group *group = group_of(proxy, remote);
    if (message.kind == MESSAGE_RANK_STOP) {
        groups_end(proxy, group, message.rank_stop.error);
    } else if (message.kind == MESSAGE_RANK_RESTART) {
        remote->must_restart = true;
        group->transport = message.rank_restart.transport;
    } else if (remote->link.is_open) {
        if (message.epoch > group->epoch)
            host_reduce_reset(&group->host_reduce);
        group->epoch = MAX(group->epoch, message.epoch);
        remote_rank_forward(remote, message,
                            message.kind == MESSAGE_PREPARE ? nccl_hints_find(group, remote)
                                                            : (struct nccl_hints){0});
    }
}

/* Ranks are detached last, so that if a RANK_STOP follows, they can still be told its error. */
static void messages_forward(struct rank_proxy *proxy)
{
    FOR_EACH_REMOTE_RANK (remote, proxy) {
        for (struct message message; channel_receive(remote->config.from_coordinator, &message);)
            coordinator_handle(proxy, remote, message);
    }
    FOR_EACH_REMOTE_RANK (remote, proxy) {
        if (remote->must_restart)
            remote_rank_detach(remote);
        remote->must_restart = false;
    }
}

/* ---- Attaching processes ---- */

static void child_attach(struct rank_proxy *proxy, struct remote_rank *remote)
{
    bool started =
        rank_process_start(&proxy->rank_process, remote->config.child_device, &remote->child,
                           &remote->link, proxy->config->allocator, &remote->error);
    remote->next_start_ns = proxy->clock.now_ns + RESTART_PAUSE_NS;
    char location[32];
    snprintf(location, sizeof location, "process %d", (int)remote->child.pid);
    remote_rank_name(remote, started ? location : "not started", remote->config.child_device);
    if (!started) {
        channel_send(remote->config.to_coordinator, (struct message){.kind = MESSAGE_RANK_JOINED});
        remote->phase = PHASE_NONE;
        remote_rank_fail(remote);
        return;
    }
    log_write(&proxy->config->log, TROUPE_LOG_DEBUG, "%s has started", remote->name);
    struct welcome welcome = welcome_for(proxy, remote);
    welcome.rank_config.threads = proxy->child_threads;
    welcome.rank_config.ranks_per_device = remote->config.ranks_per_device;
    remote_rank_attach(remote, &welcome, &proxy->clock);
}

/* The previous process must have exited first, or it would still hold the device's memory. */
static uint64_t child_restart(struct rank_proxy *proxy, struct remote_rank *remote)
{
    if (!child_await(&remote->child, 0))
        return proxy->clock.now_ns + REAP_PAUSE_NS;
    if (group_of(proxy, remote)->has_ended)
        return CLOCK_NEVER;
    if (remote->next_start_ns <= proxy->clock.now_ns)
        child_attach(proxy, remote);
    return remote->next_start_ns;
}

static struct remote_rank *remote_rank_find(struct rank_proxy *proxy, uint32_t asked_rank,
                                            struct error *error)
{
    uint32_t ranks = proxy->welcome.all_ranks;
    if (asked_rank >= ranks ||
        (asked_rank > 0 && proxy->remote_ranks[asked_rank].config.child_device)) {
        error_format(error, TROUPE_INVALID, NULL,
                     "rank %u is not one that this leader, with %u in all, waits for", asked_rank,
                     ranks);
        return NULL;
    }
    bool may_come_free = false;
    FOR_EACH_REMOTE_RANK (remote, proxy) {
        if (remote->config.child_device || group_of(proxy, remote)->has_ended ||
            (asked_rank && asked_rank != remote->config.global_rank))
            continue;
        if (!remote->link.is_open)
            return remote;
        may_come_free = true;
    }
    if (!may_come_free) {
        error_format(error, TROUPE_INVALID, NULL,
                     "the leader's engine has failed. Start the leader again");
        return NULL;
    }
    error_format(error, TROUPE_BUSY, NULL, "the leader has a worker for %s already",
                 asked_rank ? "that rank" : "every rank");
    return NULL;
}

static void connection_attach(struct rank_proxy *proxy, struct connection *connection)
{
    const struct join *join = &connection->join;
    struct error error;
    struct remote_rank *remote = remote_rank_find(proxy, join->global_rank, &error);
    if (!remote) {
        listener_refuse(&proxy->listener, connection, &error);
        return;
    }
    char location[80];
    snprintf(location, sizeof location, "host %s", join->host);
    remote_rank_name(remote, location, join->device);
    log_write(&proxy->config->log, TROUPE_LOG_INFO, "%s has joined from %s", remote->name,
              connection->peer.text);
    struct welcome welcome = welcome_for(proxy, remote);
    remote->interface = address_interface(connection->link.fd);
    remote->link = connection->link;
    connection->link = (struct link){0};
    remote_rank_attach(remote, &welcome, &proxy->clock);
}

/* ---- Links ---- */

static bool frame_handle(void *context, const struct frame *frame, struct error *error)
{
    struct rank_proxy *proxy = ((struct frame_source *)context)->proxy;
    struct remote_rank *from = ((struct frame_source *)context)->remote;
    if (frame->header.kind != FRAME_PARTIAL_SUM)
        return remote_rank_handle(from, frame, &proxy->config->log, error);
    struct remote_rank_group *group = group_of(proxy, from);
    if (frame->header.tag != group->epoch)
        return true;
    if (!host_reduce_arrived(&group->host_reduce))
        group->reduce_started_ns = proxy->clock.now_ns;
    const float *sum;
    if (!host_reduce_add(&group->host_reduce, (uint32_t)(from - group->remote_ranks), frame, &sum,
                         error))
        return false;
    FOR_EACH_MEMBER (remote, group) {
        if (sum && remote->link.is_open)
            link_post(&remote->link, FRAME_ALL_REDUCE, group->epoch, sum, frame->header.size);
    }
    return true;
}

static void remote_rank_listen(struct rank_proxy *proxy, struct remote_rank *remote)
{
    size_t max_bytes = rank_frame_max_bytes(&proxy->welcome.rank_config.limits);
    struct error *error = &remote->error;
    if (frames_handle(&remote->link, max_bytes, frame_handle, &(struct frame_source){proxy, remote},
                      error) &&
        heartbeat_exchange(&remote->heartbeat, &remote->link, &proxy->clock,
                           (struct load_progress){0}, error))
        return;
    rank_process_explain_exit(&remote->child, &remote->link, error);
    remote_rank_fail(remote);
}

/* Tells the coordinator whether a rank waits long in an all-reduce. Returns when to check again. */
static uint64_t long_all_reduce_report(const struct rank_proxy *proxy, struct remote_rank *remote)
{
    const struct remote_rank_group *group = group_of(proxy, remote);
    bool is_in_all_reduce =
        host_reduce_arrived(&group->host_reduce) >> (remote - group->remote_ranks) & 1;
    uint64_t due_ns = is_in_all_reduce ? group->reduce_started_ns + LONG_WAIT_NS : CLOCK_NEVER;
    remote_rank_set_in_all_reduce(remote, due_ns <= proxy->clock.now_ns);
    return remote->is_in_all_reduce ? CLOCK_NEVER : due_ns;
}

static void loading_publish(const struct rank_proxy *proxy)
{
    struct load_progress sum = {0};
    FOR_EACH_REMOTE_RANK (remote, proxy) {
        sum.loaded_bytes += remote->loading.loaded_bytes;
        sum.total_bytes += remote->loading.total_bytes;
    }
    stat_set(&proxy->config->stats->loaded_bytes, sum.loaded_bytes);
    stat_set(&proxy->config->stats->total_load_bytes, sum.total_bytes);
}

static uint64_t rank_proxy_run_once(void *actor, uint64_t now_ns)
{
    struct rank_proxy *proxy = actor;
    timeout_clock_update(&proxy->clock, now_ns);
    messages_forward(proxy);

    uint64_t due_ns = CLOCK_NEVER;
    FOR_EACH_REMOTE_RANK (remote, proxy) {
        uint64_t restart_ns = remote->config.child_device && !remote->link.is_open
                                  ? child_restart(proxy, remote)
                                  : CLOCK_NEVER;
        due_ns = MIN(due_ns, restart_ns);
    }
    struct connection *connection = listener_next(&proxy->listener);
    if (connection)
        connection_attach(proxy, connection);

    FOR_EACH_REMOTE_RANK (remote, proxy) {
        if (remote->link.is_open)
            remote_rank_listen(proxy, remote);
    }
    FOR_EACH_REMOTE_RANK (remote, proxy) {
        if (remote->link.is_open) {
            link_flush(&remote->link);
            uint64_t report_due_ns = long_all_reduce_report(proxy, remote);
            due_ns = MIN(due_ns, MIN(report_due_ns, heartbeat_due_ns(&remote->heartbeat)));
        }
    }
    loading_publish(proxy);
    return timeout_clock_next_wake_ns(&proxy->clock,
                                      MIN(due_ns, listener_due_ns(&proxy->listener)));
}

static void rank_proxy_park(void *actor, uint64_t deadline_ns)
{
    struct rank_proxy *proxy = actor;
    struct pollfd *next = proxy->descriptors;
    *next++ = (struct pollfd){proxy->event_fd, POLLIN, 0};
    FOR_EACH_REMOTE_RANK (remote, proxy)
        *next++ = link_pollfd(&remote->link);
    listener_pollfds(&proxy->listener, next);
    descriptors_wait(proxy->descriptors, (size_t)(next - proxy->descriptors) + LISTENER_DESCRIPTORS,
                     deadline_ns);
    if (proxy->descriptors[0].revents)
        eventfd_read(proxy->event_fd, &(eventfd_t){0});
}

/* ---- Opening and closing ---- */

static void group_make(struct remote_rank_group *group,
                       const struct rank_proxy_config *proxy_config,
                       struct coordinator *coordinator, struct arena *arena)
{
    const struct rank_config *rank_config = &proxy_config->welcome.rank_config;
    for (uint32_t tp_rank = 0; tp_rank < rank_config->ranks; tp_rank++) {
        uint32_t rank = coordinator->first_global_rank + tp_rank;
        const char *device = rank < proxy_config->device_count ? proxy_config->devices[rank] : NULL;
        group->remote_ranks[tp_rank].config = (struct remote_rank_config){
            .global_rank = rank,
            .from_coordinator = &coordinator->channels.to_ranks[tp_rank],
            .to_coordinator = &coordinator->channels.from_ranks[tp_rank],
            .first_result = (size_t)tp_rank * rank_config->limits.max_samples,
            .cache_count = rank_config->limits.caches.count,
            .drawable_tokens = rank_config->drawable_tokens,
            .child_device = device ? arena_copy(arena, device, strlen(device)) : NULL,
            .ranks_per_device = device ? proxy_config->ranks_per_device[rank] : 1,
        };
    }
    group->transport = rank_config->transport;
    host_reduce_init(&group->host_reduce, arena, rank_config->ranks);
}

static bool remote_ranks_make(struct rank_proxy *proxy,
                              const struct rank_proxy_config *proxy_config, struct wiring *wiring,
                              struct arena *arena)
{
    uint32_t ranks = proxy_config->welcome.all_ranks;
    proxy->remote_ranks = arena_new(arena, ranks, sizeof *proxy->remote_ranks);
    proxy->groups = arena_new(arena, wiring->replica_count, sizeof *proxy->groups);
    proxy->descriptors =
        arena_new(arena, 1 + ranks + LISTENER_DESCRIPTORS, sizeof *proxy->descriptors);
    for (uint32_t i = 0; !arena->failed && i < wiring->replica_count; i++) {
        proxy->groups[i].remote_ranks =
            proxy->remote_ranks + wiring->coordinators[i].first_global_rank;
        group_make(&proxy->groups[i], proxy_config, &wiring->coordinators[i], arena);
    }
    return !arena->failed;
}

static bool rank_proxy_fill(struct rank_proxy *proxy, const struct rank_proxy_config *proxy_config,
                            struct error *error)
{
    struct listener_config listener = {
        .address = proxy_config->listen,
        .allocator = proxy->config->allocator,
        .log = proxy->config->log,
        .clock = &proxy->clock,
        .key = proxy_config->key,
        .identity = proxy_config->welcome.identity,
        .overrides = model_overrides(proxy_config->model),
    };
    if (!rank_process_init(&proxy->rank_process, proxy_config->model, proxy_config->folder,
                           proxy_config->random_weights, error) ||
        (proxy_config->listen && !listener_open(&proxy->listener, listener, error)))
        return false;
    proxy->event_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (proxy->event_fd >= 0)
        return true;
    error_format_errno(error, errno, "making an eventfd");
    listener_close(&proxy->listener);
    return false;
}

struct rank_proxy *rank_proxy_open(const struct rank_proxy_config *proxy_config,
                                   struct wiring *wiring, struct arena *arena, struct error *error)
{
    const struct actor_config *config = wiring->config;
    struct rank_proxy *proxy = arena_new(arena, 1, sizeof *proxy);
    if (!proxy || !remote_ranks_make(proxy, proxy_config, wiring, arena)) {
        (void)error_no_memory(error);
        return NULL;
    }
    proxy->config = config;
    proxy->welcome = proxy_config->welcome;
    proxy->clock.shortest_timeout_ns = proxy_config->welcome.silence_ns;
    proxy->child_threads = proxy_config->child_threads;
    if (!rank_proxy_fill(proxy, proxy_config, error))
        return NULL;
    struct actor_thread *thread = wiring_thread(wiring, ROLE_COORDINATOR);
    actor_thread_add(thread, (struct actor){rank_proxy_run_once, proxy});
    thread->park = rank_proxy_park;
    thread->doorbell.event_fd = &proxy->event_fd;
    return proxy;
}

void rank_proxy_close(struct rank_proxy *proxy, const struct error *why)
{
    if (!proxy)
        return;
    groups_end(proxy, NULL, why);
    FOR_EACH_REMOTE_RANK (remote, proxy)
        child_await(&remote->child, RANK_PROCESS_CLOSING_WAIT_MS);
    close(proxy->event_fd);
}

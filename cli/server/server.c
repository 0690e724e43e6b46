/* Starts, runs, drains and stops the server. */
#include "cli/server/server.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#include "cli/api/responses/store.h"
#include "cli/base/console.h"
#include "cli/base/wait.h"
#include "cli/server/generation.h"
#include "cli/server/keys.h"
#include "cli/server/routes.h"

/* Bounds on the time spent on the engine's events, or on replies, before the sockets get a turn. */
#define MIN_TURN_S 0.002
#define MAX_TURN_S 0.05

enum {
    FINAL_FLUSH_S = 2, /* time for clients to read the errors of cancelled responses */
};

static void on_change(void *context)
{
    struct server *server = context;
    if (server->is_draining && server->connections.responding == 0 &&
        LIST_EMPTY(&server->generations))
        event_base_loopbreak(server->base);
}

static void after_read(void *server)
{
    listener_poll(&((struct server *)server)->listener);
}

/* A turn lasts half as long as the wait for it did, so many busy sockets cannot starve this
 * work. */
static double turn_end_s(double last_end_s)
{
    double now_s = clock_now_s();
    return now_s + MIN(MAX((now_s - last_end_s) / 2, MIN_TURN_S), MAX_TURN_S);
}

static void on_engine(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct server *server = context;
    troupe_event *event;
    double end_s = turn_end_s(server->engine_turn_s);
    while (troupe_next(server->session->queue, 0, &event) == TROUPE_OK) {
        generation_handle(event);
        troupe_event_release(event);
        budget_enforce(&server->budget);
        if (clock_now_s() > end_s)
            break;
    }
    server->engine_turn_s = clock_now_s();
    if (server->is_draining)
        on_change(server);
}

static void on_sending(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct server *server = context;
    double end_s = turn_end_s(server->sending_turn_s);
    while (clock_now_s() < end_s && generations_send_next(server))
        budget_enforce(&server->budget);
    server->sending_turn_s = clock_now_s();
    if (!TAILQ_EMPTY(&server->sending))
        evtimer_add(server->sending_timer, &(struct timeval){0});
}

static void on_drain_timeout(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct server *server = context;
    if (server->has_cancelled) {
        event_base_loopbreak(server->base);
        return;
    }
    server->has_cancelled = true;
    generations_cancel(server);
    evtimer_add(server->drain_timer, &(struct timeval){.tv_sec = FINAL_FLUSH_S});
}

static void drain_begin(struct server *server)
{
    server->is_draining = server->connections.is_closing = true;
    if (server->connections.responding > 0)
        console_log(TROUPE_LOG_INFO, "draining: waiting up to %g s for %u answer%s",
                    server->settings->drain_timeout_s, server->connections.responding,
                    server->connections.responding == 1 ? "" : "s");
    struct timeval wait = timeval_of(server->settings->drain_timeout_s);
    evtimer_add(server->drain_timer, &wait);
    on_change(server);
}

static void serving_begin(struct server *server, const struct session *session)
{
    server->session = session;
    quota_init(&server->queue, session->info->max_queue, keys_count(&server->keys));
    server->engine_event = alloc_check(event_new(server->base, troupe_queue_fd(session->queue),
                                                 EV_READ | EV_PERSIST, on_engine, server));
    event_add(server->engine_event, NULL);
    console_log(TROUPE_LOG_INFO, "serving %s on %s", server->name, server->listener.url);
}

static void on_control(evutil_socket_t fd, short what, void *server)
{
    (void)what;
    const struct session *session;
    if (read(fd, (void *)&session, sizeof session) != sizeof session)
        return;
    if (session)
        serving_begin(server, session);
    else
        drain_begin(server);
}

static void *loop_run(void *context)
{
    struct server *server = context;
    event_base_dispatch(server->base);
    return NULL;
}

/* With API keys, all the clients that have not yet shown one count as one more key in the
 * budget. */
static void shares_init(struct server *server)
{
    struct connections *connections = &server->connections;
    uint32_t key_count = keys_count(&server->keys);
    connections->no_key = server->keys.size ? key_count : 0;
    connections->budget = &server->budget;
    budget_init(&server->budget, server->settings->request_memory_bytes, connections->no_key + 1);
    server->response_store =
        response_store_create(server->settings->response_memory_bytes, keys_count(&server->keys));
    quota_init(&connections->slots, server->listener.max, key_count);
}

static bool access_init(struct server *server, struct failure *failure)
{
    struct cors *cors = &server->connections.cors;
    if (!keys_collect(&server->keys, server->settings, failure) ||
        !cors_init(cors, &server->settings->allowed_origins, failure))
        return false;
    if (cors->allows_any && server->keys.size == 0)
        console_log(TROUPE_LOG_WARNING, "any site's page may use this server, because "
                                        "--allowed-origins has * and there is no --api-key");
    return true;
}

bool server_start(struct server *server, const struct settings *settings, struct failure *failure)
{
    *server = (struct server){
        .settings = &settings->server,
        .names = settings->server.names,
        .started = time(NULL),
        .base = event_base_new(),
        .connections = {&settings->server, routes_check_headers, routes_handle,
                        routes_respond_error, on_change, after_read, .context = server},
    };
    if (server->names.count == 0)
        server->names = (struct text_list){{settings->options.model}, 1};
    server->name = server->names.strings[0];
    TAILQ_INIT(&server->connections.admitted);
    TAILQ_INIT(&server->connections.idle);
    TAILQ_INIT(&server->sending);
    metrics_init(&server->metrics);
    if (!access_init(server, failure))
        return false;
    if (!server->base || pipe2(server->control_pipe, O_CLOEXEC) != 0)
        return fail_errno(failure, errno, "cannot start the server");
    server->control_event = alloc_check(
        event_new(server->base, server->control_pipe[0], EV_READ | EV_PERSIST, on_control, server));
    event_add(server->control_event, NULL);
    server->drain_timer = alloc_check(evtimer_new(server->base, on_drain_timeout, server));
    server->sending_timer = alloc_check(evtimer_new(server->base, on_sending, server));
    /* Giving freed pages back to the system is slow, and would otherwise be done by the loop. */
    if (mallctl)
        mallctl("background_thread", NULL, NULL, &(bool){true}, sizeof(bool));
    http_parser_set_max_header_size((uint32_t)settings->server.max_header_bytes);
    if (!listener_open(&server->listener, server->base, &server->connections, failure))
        return false;
    shares_init(server);
    server->parse_workers = workers_open(server->base, &server->budget, failure);
    if (server->parse_workers)
        server->token_workers = workers_open(server->base, &server->budget, failure);
    if (!server->token_workers)
        return false;
    console_log(TROUPE_LOG_INFO, "listening on %s", server->listener.url);
    int status = pthread_create(&server->thread, NULL, loop_run, server);
    server->is_running = status == 0;
    return server->is_running || fail_errno(failure, status, "cannot start the server");
}

void server_set_session(struct server *server, const struct session *session)
{
    while (write(server->control_pipe[1], (const void *)&session, sizeof session) < 0 &&
           errno == EINTR)
        continue;
}

static void connections_close(struct connection_list *list)
{
    while (!TAILQ_EMPTY(list))
        connection_close(TAILQ_FIRST(list)); /* NOLINT(clang-analyzer-unix.Malloc) */
}

void server_stop(struct server *server)
{
    if (server->is_running) {
        server_set_session(server, NULL);
        pthread_join(server->thread, NULL);
    }
    listener_close(&server->listener);
    connections_close(&server->connections.admitted);
    connections_close(&server->connections.idle);
    generations_free(server);
    workers_close(server->parse_workers);
    workers_close(server->token_workers);
    if (server->engine_event)
        event_free(server->engine_event);
    if (server->control_event) {
        event_free(server->control_event);
        event_free(server->drain_timer);
        event_free(server->sending_timer);
        close(server->control_pipe[0]);
        close(server->control_pipe[1]);
    }
    if (server->base) {
        /* A closed connection's bufferevent lives on until its deferred callbacks have run. */
        event_base_loop(server->base, EVLOOP_NONBLOCK);
        event_base_free(server->base);
    }
    quota_free(&server->queue);
    quota_free(&server->connections.slots);
    budget_free(&server->budget);
    response_store_destroy(server->response_store);
    buffer_free(&server->keys);
    cors_free(&server->connections.cors);
    *server = (struct server){0};
}

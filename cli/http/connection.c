/* A connection's states and timers. */
#include "cli/http/connection.h"

#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/base/console.h"
#include "cli/base/wait.h"
#include "cli/http/reader.h"
#include "cli/http/refusals.h"

#define LINGER_S 2.0

enum {
    READ_AHEAD_BYTES = 64 << 10, /* pipelined input to read while a response is being flushed */
    STATUS_CLIENT_GONE = 499,    /* as nginx logs it */
    LOGGED_PATH_BYTES = 200,
    PROGRESS_BYTES = 1 << 10, /* a client that sends this much at once does not count as idle */
};

static void input_read(struct connection *c);

static void timer_set(struct connection *c, double seconds)
{
    struct timeval wait = timeval_of(seconds);
    evtimer_add(c->timer, &wait);
}

/* ---- The log ---- */

/* The path and the id are the only text from the client that is logged. In the path, all but plain
 * ASCII is escaped. */
static void response_log(struct connection *c)
{
    struct http_request *request = &c->request;
    struct buffer path = {0};
    buffer_format(&path, "%s ", request->path ? http_method_str(request->method) : "?");
    for (size_t i = 0; request->path && request->path[i] && i < LOGGED_PATH_BYTES; i++) {
        unsigned char byte = (unsigned char)request->path[i];
        buffer_format(&path, byte > ' ' && byte < 0x7F && byte != '\\' ? "%c" : "\\x%02x", byte);
    }
    console_log(request->is_routine && c->status < HTTP_BAD_REQUEST ? TROUPE_LOG_DEBUG
                                                                    : TROUPE_LOG_INFO,
                "%s %s %d %.3f s id=%s%s%s", c->peer, path.bytes, c->status,
                clock_now_s() - request->arrived_s, http_request_id(request),
                request->note[0] ? " " : "", request->note);
    buffer_free(&path);
    c->shared->responses[c->status]++;
}

/* ---- Opening, timers and closing ---- */

static void charge_update(struct connection *c)
{
    charge_set(&c->charge, http_reader_bytes(c->reader) +
                               evbuffer_get_length(bufferevent_get_input(c->events)) +
                               evbuffer_get_length(bufferevent_get_output(c->events)));
}

/* Moves the connection to the end of the admitted list, or of the idle list. */
static void admitted_set(struct connection *c, bool is_admitted)
{
    struct connections *shared = c->shared;
    TAILQ_REMOVE(c->is_admitted ? &shared->admitted : &shared->idle, c, link);
    if (is_admitted != c->is_admitted)
        quota_add(&shared->slots, c->request.key, is_admitted ? 1 : -1);
    c->is_admitted = is_admitted;
    c->idle_s = clock_now_s();
    TAILQ_INSERT_TAIL(is_admitted ? &shared->admitted : &shared->idle, c, link);
}

static void responding_set(struct connection *c, bool is_responding)
{
    c->shared->responding += (uint32_t)is_responding - c->is_responding;
    c->is_responding = is_responding;
    if (!is_responding)
        admitted_set(c, false);
}

static void handler_abandon(struct connection *c, const char *why)
{
    if (c->state == CONNECTION_HANDLING) {
        snprintf(c->request.note, sizeof c->request.note, "%s", why);
        c->status = STATUS_CLIENT_GONE;
        response_log(c);
    }
    c->state = CONNECTION_DROPPED;
    void (*on_abandon)(void *handler) = c->on_abandon;
    c->on_abandon = c->on_writable = NULL;
    if (on_abandon)
        on_abandon(c->handler);
    responding_set(c, false);
}

/* Runs the stall timer. A bufferevent's own write timeout would not do: it restarts if output is
 * added just as it expires, which on a busy stream is every time. */
static void on_output_change(struct evbuffer *output, const struct evbuffer_cb_info *change,
                             void *connection)
{
    struct connection *c = connection;
    struct timeval timeout = timeval_of(c->shared->settings->client_timeout_s);
    c->sent += change->n_deleted;
    if (evbuffer_get_length(output) == 0) {
        evtimer_del(c->stall_timer);
        c->charge.stalled_s = 0;
    } else if (change->orig_size == 0 || change->n_deleted > 0) {
        evtimer_add(c->stall_timer, &timeout);
        c->charge.stalled_s = clock_now_s();
    }
    charge_update(c);
}

void connection_drop(struct connection *c, const char *why)
{
    SCOPED char *note = alloc_format("dropped: %s", why);
    handler_abandon(c, note);
    charge_leave(&c->charge);
    timer_set(c, 0);
}

static void on_evict(void *connection)
{
    struct connection *c = connection;
    if (c->state != CONNECTION_READING) {
        connection_drop(c, DROPPED_FOR_MEMORY);
        return;
    }
    struct failure cause;
    refusal_of_eviction(&cause, &c->charge);
    connection_fail(c, &cause);
    input_read(c);
}

static bool has_unseen_request(const struct connection *c)
{
    if (c->state != CONNECTION_READING || c->reader->has_begun)
        return false;
    int waiting = 0;
    ioctl(bufferevent_getfd(c->events), FIONREAD, &waiting);
    return waiting > 0 || evbuffer_get_length(bufferevent_get_input(c->events)) > 0;
}

struct connection *connections_longest_idle(struct connections *shared)
{
    double began_s = clock_now_s();
    struct connection *c;
    while ((c = TAILQ_FIRST(&shared->idle)) && c->idle_s < began_s && has_unseen_request(c))
        admitted_set(c, false);
    return c;
}

bool connection_admit(struct connection *c)
{
    const struct quota *slots = &c->shared->slots;
    uint32_t key = c->request.key;
    double stalled_before_s = clock_now_s() - STALLED_S;
    for (struct connection *other = TAILQ_FIRST(&c->shared->admitted), *next;
         other && quota_room(slots, key) == 0; other = next) {
        next = TAILQ_NEXT(other, link);
        bool frees_room =
            other->request.key == key || slots->held[other->request.key] > slots->reserved;
        if (frees_room && other->charge.stalled_s > 0 && other->charge.stalled_s < stalled_before_s)
            connection_drop(other, "it was not reading, and --max-connections was full");
    }
    if (quota_room(slots, key) > 0)
        admitted_set(c, true);
    return c->is_admitted;
}

/* Closes the socket now. libevent frees a bufferevent later, and a new connection may be waiting
 * for the descriptor. */
static void socket_close(struct connection *c)
{
    if (!bufferevent_openssl_get_ssl(c->events)) {
        bufferevent_disable(c->events, EV_READ | EV_WRITE);
        close(bufferevent_getfd(c->events));
    }
    bufferevent_free(c->events);
}

void connection_close(struct connection *c)
{
    struct connections *shared = c->shared;
    handler_abandon(c, "the client left");
    TAILQ_REMOVE(&shared->idle, c, link);
    charge_close(&c->charge);
    shared->count--;
    event_free(c->timer);
    event_free(c->stall_timer);
    evbuffer_remove_cb(bufferevent_get_output(c->events), on_output_change, c);
    socket_close(c);
    http_reader_end(c->reader);
    free(c->reader);
    free(c);
    shared->on_change(shared->context);
}

static void request_await(struct connection *c)
{
    http_reader_begin(c->reader, &c->request, c->shared->settings);
    c->request.key = c->shared->no_key;
    charge_set_key(&c->charge, c->request.key);
    c->state = CONNECTION_READING;
    c->status = 0;
    c->is_kept_alive = false;
    timer_set(c, c->shared->settings->client_timeout_s);
}

static void on_timer(evutil_socket_t unused, short what, void *connection)
{
    (void)unused, (void)what;
    struct connection *c = connection;
    if (c->state == CONNECTION_READING && c->reader->has_begun)
        connection_refuse(c, HTTP_REQUEST_TIMEOUT, "request_timeout",
                          "the request did not arrive within --client-timeout, %g s",
                          c->shared->settings->client_timeout_s);
    else
        connection_close(c);
}

static void input_handle(struct connection *c)
{
    if (c->state == CONNECTION_READING &&
        (!c->reader->has_begun ||
         evbuffer_get_length(bufferevent_get_input(c->events)) >= PROGRESS_BYTES)) {
        admitted_set(c, false);
        c->charge.stalled_s = c->idle_s;
    }
    input_read(c);
    budget_enforce(c->shared->budget);
}

static void on_readable(struct bufferevent *events, void *connection)
{
    (void)events;
    struct connections *shared = ((struct connection *)connection)->shared;
    input_handle(connection);
    shared->after_read(shared->context);
}

/* Reads what has arrived and writes any response, so that a health probe does not wait for more
 * turns of a busy loop. The bufferevent still handles errors. It keeps one end of each buffer
 * frozen, so that end is unfrozen here. */
static void serve_at_once(struct connection *c)
{
    evutil_socket_t socket = bufferevent_getfd(c->events);
    struct evbuffer *input = bufferevent_get_input(c->events);
    struct evbuffer *output = bufferevent_get_output(c->events);
    evbuffer_unfreeze(input, false);
    int size = evbuffer_read(input, socket, -1);
    evbuffer_freeze(input, false);
    if (size <= 0)
        return;
    input_handle(c);
    if (c->state != CONNECTION_FLUSHING)
        return;
    evbuffer_unfreeze(output, true);
    evbuffer_write(output, socket);
    evbuffer_freeze(output, true);
}

static void on_flushed(struct bufferevent *events, void *connection)
{
    struct connection *c = connection;
    if (evbuffer_get_length(bufferevent_get_output(events)) > 0)
        return;
    if (c->on_writable)
        c->on_writable(c->handler);
    if (c->state != CONNECTION_FLUSHING)
        return;
    responding_set(c, false);
    if (c->is_kept_alive) {
        request_await(c);
    } else {
        c->state = CONNECTION_LINGERING;
        if (bufferevent_openssl_get_ssl(events))
            SSL_shutdown(bufferevent_openssl_get_ssl(events));
        ERR_clear_error();
        shutdown(bufferevent_getfd(events), SHUT_WR);
        timer_set(c, LINGER_S);
    }
    input_read(c);
    c->shared->on_change(c->shared->context);
}

static void on_event(struct bufferevent *events, short what, void *connection)
{
    struct connection *c = connection;
    if (what & BEV_EVENT_CONNECTED)
        return;
    SSL *tls = bufferevent_openssl_get_ssl(events);
    if (tls && !SSL_is_init_finished(tls) && c->state == CONNECTION_READING) {
        long verdict = SSL_get_verify_result(tls);
        const char *reason = verdict == X509_V_OK
                                 ? ERR_reason_error_string(bufferevent_get_openssl_error(events))
                                 : X509_verify_cert_error_string(verdict);
        console_log(reason ? TROUPE_LOG_INFO : TROUPE_LOG_DEBUG, "%s failed at TLS: %s", c->peer,
                    reason ? reason : "it left");
    }
    connection_close(c);
}

static void on_stall(evutil_socket_t unused, short what, void *connection)
{
    (void)unused, (void)what;
    connection_drop(connection, "it read nothing for --client-timeout");
}

struct connection *connection_open(struct connections *shared, struct bufferevent *events,
                                   const char *peer)
{
    struct connection *c = alloc_zeroed(1, sizeof *c);
    c->shared = shared;
    c->events = events;
    c->timer = alloc_check(evtimer_new(bufferevent_get_base(events), on_timer, c));
    c->stall_timer = alloc_check(evtimer_new(bufferevent_get_base(events), on_stall, c));
    c->reader = alloc_zeroed(1, sizeof *c->reader);
    snprintf(c->peer, sizeof c->peer, "%s", peer);
    c->idle_s = clock_now_s();
    TAILQ_INSERT_TAIL(&shared->idle, c, link);
    charge_open(&c->charge, shared->budget, shared->no_key, on_evict, c);
    shared->count++;

    alloc_check(evbuffer_add_cb(bufferevent_get_output(events), on_output_change, c));
    bufferevent_setcb(events, on_readable, on_flushed, on_event, c);
    bufferevent_enable(events, EV_READ | EV_WRITE);
    request_await(c);
    if (!bufferevent_openssl_get_ssl(events))
        serve_at_once(c);
    return c;
}

/* ---- Requests ---- */

static void headers_handle(struct connection *c)
{
    const http_parser *parser = &c->reader->parser;
    c->is_chunked = parser->http_minor > 0;
    c->shared->check_headers(c);
    charge_set_key(&c->charge, c->request.key);
    if (c->state == CONNECTION_READING && http_header_is(&c->request, "Expect", "100-continue"))
        evbuffer_add_printf(bufferevent_get_output(c->events), "HTTP/1.1 100 Continue\r\n\r\n");
}

static void request_handle(struct connection *c)
{
    c->state = CONNECTION_HANDLING;
    c->is_kept_alive = http_should_keep_alive(&c->reader->parser) && c->is_chunked;
    c->charge.stalled_s = 0;
    evtimer_del(c->timer);
    responding_set(c, true);
    c->shared->handle(c);
}

/* A disconnect shows only after the input before it, so reading goes on while a request is handled.
 * Input beyond the size of one more request is discarded, and the connection then closes after its
 * response. Reading may pause during a flush, because a disconnect then fails the write. libevent's
 * own watermark is not used, because it would call on_readable without end. */
static void pipelined_input_limit(struct connection *c)
{
    const struct server_settings *settings = c->shared->settings;
    struct evbuffer *input = bufferevent_get_input(c->events);
    if (c->state == CONNECTION_HANDLING &&
        evbuffer_get_length(input) >
            READ_AHEAD_BYTES + settings->max_header_bytes + settings->max_body_bytes)
        c->is_kept_alive = false;
    if (c->state != CONNECTION_READING && !c->is_kept_alive)
        evbuffer_drain(input, evbuffer_get_length(input));
    bool pauses = c->state == CONNECTION_FLUSHING && evbuffer_get_length(input) >= READ_AHEAD_BYTES;
    if (pauses != c->is_paused)
        (pauses ? bufferevent_disable : bufferevent_enable)(c->events, EV_READ);
    c->is_paused = pauses;
}

static void input_read(struct connection *c)
{
    const struct server_settings *settings = c->shared->settings;
    struct evbuffer *input = bufferevent_get_input(c->events);
    while (c->state == CONNECTION_READING && evbuffer_get_length(input) > 0) {
        if (!c->reader->has_begun) {
            c->request.arrived_s = clock_now_s();
            timer_set(c, settings->client_timeout_s);
        }
        enum http_read_status status = http_reader_advance(c->reader, input);
        if (status == HTTP_READ_HEADERS)
            headers_handle(c);
        else if (status == HTTP_READ_WHOLE)
            request_handle(c);
        else if (status == HTTP_READ_MALFORMED)
            connection_refuse(c, HTTP_BAD_REQUEST, "invalid", "this is not HTTP/1.1: %s",
                              http_errno_description(HTTP_PARSER_ERRNO(&c->reader->parser)));
        else if (status == HTTP_READ_HEADERS_TOO_LARGE)
            connection_refuse(c, HTTP_HEADERS_TOO_LARGE, "too_large",
                              "the headers are over --max-headers, %s",
                              size_text(settings->max_header_bytes).text);
        else if (status == HTTP_READ_BODY_TOO_LARGE)
            connection_refuse(c, HTTP_TOO_LARGE, "too_large", "the body is over --max-body, %s",
                              size_text(settings->max_body_bytes).text);
    }
    pipelined_input_limit(c);
    if (c->state != CONNECTION_READING)
        http_request_drop_body(&c->request);
    charge_update(c);
}

/* ---- Responses ---- */

void connection_send_head(struct connection *c, int status, const char *headers,
                          const char *framing)
{
    c->status = status;
    c->is_kept_alive &= !c->shared->is_closing;
    evtimer_del(c->timer);
    responding_set(c, true);
    struct buffer head = {0};
    buffer_format(&head, "HTTP/1.1 %d %s\r\n%s%sX-Request-Id: %s\r\n", status,
                  http_status_str(status), headers, framing, http_request_id(&c->request));
    cors_headers_write(&c->shared->cors, &c->request, &head);
    if (status == HTTP_TOO_MANY || status == HTTP_UNAVAILABLE)
        buffer_append_text(&head, "Retry-After: 1\r\n");
    buffer_append_text(&head, c->is_kept_alive ? "\r\n" : "Connection: close\r\n\r\n");
    bufferevent_write(c->events, head.bytes, head.size);
    buffer_free(&head);
}

void connection_end_response(struct connection *c)
{
    c->on_abandon = c->on_writable = NULL;
    c->state = CONNECTION_FLUSHING;
    response_log(c);
    bufferevent_trigger(c->events, EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
}

void connection_respond_error(struct connection *c, struct http_error error)
{
    snprintf(c->request.note, sizeof c->request.note, "%s", error.code);
    c->shared->respond_error(c, &error);
}

void connection_fail(struct connection *c, const struct failure *failure)
{
    connection_respond_error(c, http_error_of(failure));
}

void connection_refuse(struct connection *c, int status, const char *code, const char *format, ...)
{
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    connection_respond_error(c, (struct http_error){status, code, "", message});
}

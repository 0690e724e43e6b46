/* libcurl, with redirects followed here: the hub describes a file in the redirect itself, and each
 * hop needs its own decision about the token. */
#include "cli/hub/http.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/base/console.h"
#include "cli/base/heap.h"
#include "cli/base/wait.h"

enum {
    SILENCE_S = 8,
    OPTIONAL_SILENCE_S = 3, /* while a cached model waits to start */
    MAX_PATIENCE_S = 3600,
    MAX_REDIRECTS = 10,
};

/* The headers of one response that say when to try again. Each is empty if it was not sent. */
struct wait_headers {
    char retry_after[64];
    char date[64];
    char rate_limit[128];
};

/* One request, through all its hops and retries. */
struct exchange {
    struct http *http;
    struct http_response *response;
    http_sink *sink; /* NULL for HEAD */
    void *context;
    uint64_t offset;   /* that this try asks for */
    uint64_t received; /* in this try */
    uint64_t reached;  /* the furthest offset that any try has got to */
    struct wait_headers wait;
    bool has_linked_etag;
    bool has_linked_size;
    double deadline_s; /* moves on whenever a part of the body arrives */
    bool sink_has_failed;
    bool is_untrusted;            /* the server's certificate, which no retry would change */
    char reason[CURL_ERROR_SIZE]; /* why this try failed */
    struct failure *failure;
};

char *http_escape(const char *text, const char *kept)
{
    struct buffer escaped = {0};
    buffer_append(&escaped, "", 0);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool is_plain = *at < 0x80 && (isalnum(*at) || strchr("-._~", *at) || strchr(kept, *at));
        buffer_format(&escaped, is_plain ? "%c" : "%%%02X", *at);
    }
    return escaped.bytes;
}

/* "scheme://host:port", or NULL for anything but an HTTP or HTTPS address. */
static char *url_origin(const char *url)
{
    CURLU *parsed = heap_check(curl_url());
    char *scheme = NULL;
    char *host = NULL;
    char *port = NULL;
    bool ok = !curl_url_set(parsed, CURLUPART_URL, url, 0) &&
              !curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) &&
              !curl_url_get(parsed, CURLUPART_HOST, &host, 0) &&
              !curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
              (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0);
    char *origin = ok ? heap_format("%s://%s:%s", scheme, host, port) : NULL;
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    return origin;
}

/* A file that the hub is known to have is worth waiting for, whatever the cache holds. */
static enum retry_need exchange_need(const struct exchange *exchange)
{
    return exchange->sink ? RETRY_REQUIRED : exchange->http->need;
}

static double silence_s(const struct exchange *exchange)
{
    long patience_s = exchange->http->environment->patience_s;
    if (exchange_need(exchange) == RETRY_OPTIONAL)
        return OPTIONAL_SILENCE_S;
    if (!exchange->http->has_answered || patience_s <= 0)
        return SILENCE_S;
    return fmin((double)patience_s, MAX_PATIENCE_S);
}

static void extend_deadline(struct exchange *exchange)
{
    exchange->deadline_s = clock_now_s() + silence_s(exchange);
}

static long current_status(const struct exchange *exchange)
{
    long status = 0;
    curl_easy_getinfo(exchange->http->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static void copy_etag(struct http_response *response, const char *value)
{
    value += strncmp(value, "W/", 2) == 0 ? 2 : 0;
    value += *value == '"';
    snprintf(response->etag, sizeof response->etag, "%.*s", (int)strcspn(value, "\""), value);
}

static void wait_header_note(struct wait_headers *wait, const char *name, const char *value)
{
    if (!strcasecmp(name, "Retry-After"))
        snprintf(wait->retry_after, sizeof wait->retry_after, "%s", value);
    else if (!strcasecmp(name, "Date"))
        snprintf(wait->date, sizeof wait->date, "%s", value);
    else if (!strcasecmp(name, "RateLimit"))
        snprintf(wait->rate_limit, sizeof wait->rate_limit, "%s", value);
}

static size_t on_header(char *bytes, size_t unit, size_t count, void *context)
{
    struct exchange *exchange = context;
    struct http_response *response = exchange->response;
    SCOPED char *name = heap_format("%.*s", (int)(unit * count), bytes);
    name[strcspn(name, "\r\n")] = '\0';
    char *value = strchr(name, ':');
    if (!value)
        return unit * count;
    *value++ = '\0';
    value += strspn(value, " \t");
    wait_header_note(&exchange->wait, name, value);

    /* The ETag and length of a redirect describe the redirect, and a CDN's ETag is its own. */
    bool is_file = current_status(exchange) == 200;
    if (!strcasecmp(name, "X-Repo-Commit") && !response->commit[0]) {
        snprintf(response->commit, sizeof response->commit, "%s", value);
    } else if (!strcasecmp(name, "X-Linked-Etag")) {
        copy_etag(response, value);
        exchange->has_linked_etag = true;
    } else if (!strcasecmp(name, "X-Linked-Size")) {
        response->size = strtoll(value, NULL, 10);
        exchange->has_linked_size = true;
    } else if (!strcasecmp(name, "ETag") && is_file && !exchange->has_linked_etag) {
        copy_etag(response, value);
    } else if (!strcasecmp(name, "Content-Length") && is_file && !exchange->has_linked_size) {
        response->size = strtoll(value, NULL, 10);
    } else if (!strcasecmp(name, "X-Error-Code")) {
        snprintf(response->error_code, sizeof response->error_code, "%s", value);
    } else if (!strcasecmp(name, "X-Error-Message")) {
        snprintf(response->error_message, sizeof response->error_message, "%s", value);
    }
    return unit * count;
}

static size_t on_body(char *bytes, size_t unit, size_t count, void *context)
{
    struct exchange *exchange = context;
    size_t size = unit * count;
    long status = current_status(exchange);
    if (!exchange->sink || (status != 200 && status != 206))
        return size;
    /* A server that ignores the range starts again from the first byte. */
    uint64_t offset = (status == 206 ? exchange->offset : 0) + exchange->received;
    exchange->received += size;
    if (offset + size > exchange->reached)
        exchange->reached = offset + size;
    exchange->sink_has_failed =
        !exchange->sink(exchange->context, offset, bytes, size, exchange->failure);
    extend_deadline(exchange);
    return exchange->sink_has_failed ? 0 : size;
}

/* libcurl calls this at least once a second. */
static int on_tick(void *context, curl_off_t expected, curl_off_t received, curl_off_t to_send,
                   curl_off_t sent)
{
    (void)expected, (void)received, (void)to_send, (void)sent;
    const struct exchange *exchange = context;
    return interrupt_signal() || clock_now_s() > exchange->deadline_s;
}

static CURL *configure(struct exchange *exchange, const char *url)
{
    struct http *http = exchange->http;
    if (!http->curl) {
        curl_global_init(CURL_GLOBAL_DEFAULT);
        http->curl = heap_check(curl_easy_init());
    }
    CURL *curl = http->curl;
    curl_easy_reset(curl);
    SCOPED char *agent = heap_format("troupe/%s", troupe_version());
    SCOPED char *range = heap_format("%" PRIu64 "-", exchange->offset);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, agent);
    curl_easy_setopt(curl, CURLOPT_NOBODY, exchange->sink ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_RANGE, exchange->offset ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, exchange);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* or giving up waits for a silent resolver */
#endif
    if (http->environment->ca_bundle)
        curl_easy_setopt(curl, CURLOPT_CAINFO, http->environment->ca_bundle);
    return curl;
}

/* Fails with TROUPE_TIMEOUT for a hop that got no response, or one from an overloaded server. */
static bool outcome_check(struct exchange *exchange, CURLcode code, const char *url,
                          struct failure *failure)
{
    long status = exchange->response->status = current_status(exchange);
    exchange->is_untrusted =
        code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    if (code == CURLE_OK) {
        console_log(TROUPE_LOG_DEBUG, "%s %.*s: %ld", exchange->sink ? "GET" : "HEAD",
                    (int)strcspn(url, "?"), url, status);
        if (status != 429 && status < 500)
            return true;
        snprintf(exchange->reason, sizeof exchange->reason, "it answers with HTTP %ld", status);
    } else if (code == CURLE_ABORTED_BY_CALLBACK) {
        snprintf(exchange->reason, sizeof exchange->reason, "it does not answer");
    } else if (!exchange->reason[0]) {
        snprintf(exchange->reason, sizeof exchange->reason, "%s", curl_easy_strerror(code));
    }
    SCOPED char *origin = url_origin(url);
    return fail(failure, TROUPE_TIMEOUT,
                "cannot reach the hub at %s: %s. Set HF_ENDPOINT to a mirror or HTTPS_PROXY to a "
                "proxy, or give a local folder as the model",
                origin, exchange->reason);
}

static bool send_hop(struct exchange *exchange, const char *url, struct failure *failure)
{
    const struct hub_environment *environment = exchange->http->environment;
    SCOPED char *hub_origin = url_origin(environment->endpoint);
    SCOPED char *origin = url_origin(url);
    if (!hub_origin)
        return fail(failure, TROUPE_INVALID, "HF_ENDPOINT must start with https:// or http://");
    if (!origin)
        return fail(failure, TROUPE_INVALID, "the hub redirects to an address that is not HTTP");

    struct curl_slist *headers = NULL;
    if (environment->token && strcasecmp(origin, hub_origin) == 0) {
        SCOPED char *header = heap_format("Authorization: Bearer %s", environment->token);
        headers = heap_check(curl_slist_append(NULL, header));
    }
    char *reason = exchange->reason;
    reason[0] = '\0';
    exchange->wait = (struct wait_headers){0};
    CURL *curl = configure(exchange, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_slist_free_all(headers);

    if (interrupt_signal())
        return fail_quietly(failure);
    if (exchange->sink_has_failed)
        return false;
    return outcome_check(exchange, code, url, failure);
}

static bool follow_redirects(struct exchange *exchange, const char *first_url,
                             struct failure *failure)
{
    *exchange->response = (struct http_response){.size = -1};
    exchange->has_linked_etag = exchange->has_linked_size = false;
    exchange->offset = exchange->reached;
    exchange->received = 0;
    SCOPED char *url = heap_format("%s", first_url);
    for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
        if (!send_hop(exchange, url, failure))
            return false;
        char *next = NULL;
        curl_easy_getinfo(exchange->http->curl, CURLINFO_REDIRECT_URL, &next);
        if (!next)
            return true;
        /* The CDN's address may be signed for GET alone. */
        if (!exchange->sink && exchange->has_linked_etag && exchange->has_linked_size) {
            exchange->response->status = 200;
            return true;
        }
        free(url);
        url = heap_format("%s", next);
    }
    return fail(failure, TROUPE_SYSTEM, "the hub redirects in a circle. Check HF_ENDPOINT");
}

/* After a failed try, waits for the next one. If there is to be none, `failure` says why. */
static bool retry_wait(struct exchange *exchange, struct retry *retry, struct failure *failure)
{
    const struct wait_headers *wait = &exchange->wait;
    long status = exchange->response->status;
    struct retry_cause cause = {
        .need = exchange_need(exchange),
        .has_hub_answered = exchange->http->has_answered,
        .asked_s = status == 429 || status >= 500
                       ? retry_asked_s(wait->retry_after, wait->date, wait->rate_limit)
                       : -1,
        .longest_pause_s = silence_s(exchange),
    };
    double pause_s = retry_pause_s(retry, cause);
    if (pause_s < 0 && cause.asked_s >= 0)
        return fail(failure, TROUPE_TIMEOUT,
                    "the hub answers with HTTP %ld, and asks for a wait of %.0f s, after %d "
                    "retries. Troupe waits %d s at most. Try again later, or set HF_TOKEN for a "
                    "higher rate limit or HF_ENDPOINT to a mirror",
                    status, cause.asked_s, retry->failures - 1, RETRY_MAX_WAIT_S);
    /* Until the hub is known to be there, all tries share one deadline. */
    bool is_there = cause.has_hub_answered || cause.asked_s >= 0;
    double end_s = clock_now_s() + pause_s;
    if (pause_s < 0 || (!is_there && end_s >= exchange->deadline_s))
        return false;
    console_log(TROUPE_LOG_INFO, "a request to the hub failed: %s. Trying again in %g s",
                exchange->reason, pause_s);
    do {
        if (!wait_sleep(fmax(end_s - clock_now_s(), 0), failure))
            return false;
    } while (clock_now_s() < end_s);
    if (is_there)
        extend_deadline(exchange);
    return true;
}

static bool exchange_run(struct exchange *exchange, const char *url, struct failure *failure)
{
    exchange->failure = failure;
    extend_deadline(exchange);
    struct retry retry = {0};
    while (!follow_redirects(exchange, url, failure)) {
        if (failure->status != TROUPE_TIMEOUT || exchange->is_untrusted)
            return false;
        if (exchange->reached > exchange->offset) {
            retry = (struct retry){0};
            extend_deadline(exchange);
        } else if (!retry_wait(exchange, &retry, failure)) {
            return false;
        }
    }
    exchange->http->has_answered = true;
    return true;
}

bool http_head(struct http *http, const char *url, struct http_response *response,
               struct failure *failure)
{
    struct exchange exchange = {.http = http, .response = response};
    return exchange_run(&exchange, url, failure);
}

bool http_get(struct http *http, const char *url, uint64_t offset, http_sink *sink, void *context,
              struct http_response *response, struct failure *failure)
{
    struct exchange exchange = {
        .http = http, .response = response, .sink = sink, .context = context, .reached = offset};
    return exchange_run(&exchange, url, failure);
}

void http_close(struct http *http)
{
    if (!http->curl)
        return;
    curl_easy_cleanup(http->curl);
    curl_global_cleanup();
}

/* Sends requests with libcurl, but follows redirects here: the hub describes a file in the redirect
 * itself, and each hop needs its own decision about the token. */
#include "cli/hub/http.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/base/buffer.h"
#include "cli/base/console.h"
#include "cli/base/wait.h"

enum {
    SILENCE_S = 8,
    OPTIONAL_SILENCE_S = 3, /* used while a cached model waits to start */
    MAX_TIMEOUT_S = 3600,
    MAX_REDIRECTS = 10,
};

/* The headers of one response that say when to try again. Each is empty if it was not sent. */
struct wait_headers {
    char retry_after[64];
    char date[64];
    char rate_limit[128];
};

/* One request, through all its hops and retries. */
struct transfer {
    struct http *http;
    struct http_response *response;
    http_sink *sink; /* NULL for HEAD */
    void *context;
    uint64_t offset;   /* where this try starts */
    uint64_t received; /* bytes received in this try */
    uint64_t reached;  /* the furthest offset that any try has got to */
    struct wait_headers wait;
    bool has_linked_etag;
    bool has_linked_size;
    double deadline_s; /* extended whenever a part of the body arrives */
    bool sink_has_failed;
    bool is_untrusted; /* the server's certificate was rejected, which no retry would change */
    char reason[CURL_ERROR_SIZE]; /* why this try failed */
    struct failure *failure;
};

char *http_escape(const char *text)
{
    char *escaped = alloc_check(curl_easy_escape(NULL, text, 0));
    char *copy = alloc_format("%s", escaped);
    curl_free(escaped);
    return copy;
}

/* "scheme://host:port", or NULL for anything but an HTTP or HTTPS address. */
static char *url_origin(const char *url)
{
    CURLU *parsed = alloc_check(curl_url());
    char *scheme = NULL;
    char *host = NULL;
    char *port = NULL;
    bool ok = !curl_url_set(parsed, CURLUPART_URL, url, 0) &&
              !curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) &&
              !curl_url_get(parsed, CURLUPART_HOST, &host, 0) &&
              !curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
              (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0);
    char *origin = ok ? alloc_format("%s://%s:%s", scheme, host, port) : NULL;
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    return origin;
}

/* A download is always retried: the hub is known to have the file, whatever the cache holds. */
static enum retry_need transfer_need(const struct transfer *transfer)
{
    return transfer->sink ? RETRY_REQUIRED : transfer->http->need;
}

static double silence_s(const struct transfer *transfer)
{
    long timeout_s = transfer->http->environment->timeout_s;
    if (transfer_need(transfer) == RETRY_OPTIONAL)
        return OPTIONAL_SILENCE_S;
    if (!transfer->http->has_answered || timeout_s <= 0)
        return SILENCE_S;
    return fmin((double)timeout_s, MAX_TIMEOUT_S);
}

static void extend_deadline(struct transfer *transfer)
{
    transfer->deadline_s = clock_now_s() + silence_s(transfer);
}

static long current_status(const struct transfer *transfer)
{
    long status = 0;
    curl_easy_getinfo(transfer->http->curl, CURLINFO_RESPONSE_CODE, &status);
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
    struct transfer *transfer = context;
    struct http_response *response = transfer->response;
    SCOPED char *name = alloc_format("%.*s", (int)(unit * count), bytes);
    name[strcspn(name, "\r\n")] = '\0';
    char *value = strchr(name, ':');
    if (!value)
        return unit * count;
    *value++ = '\0';
    value += strspn(value, " \t");
    wait_header_note(&transfer->wait, name, value);

    /* The ETag and length of a redirect describe the redirect, and a CDN's ETag is its own. */
    bool is_file = current_status(transfer) == 200;
    if (!strcasecmp(name, "X-Repo-Commit") && !response->commit[0]) {
        snprintf(response->commit, sizeof response->commit, "%s", value);
    } else if (!strcasecmp(name, "X-Linked-Etag")) {
        copy_etag(response, value);
        transfer->has_linked_etag = true;
    } else if (!strcasecmp(name, "X-Linked-Size")) {
        response->size = strtoll(value, NULL, 10);
        transfer->has_linked_size = true;
    } else if (!strcasecmp(name, "ETag") && is_file && !transfer->has_linked_etag) {
        copy_etag(response, value);
    } else if (!strcasecmp(name, "Content-Length") && is_file && !transfer->has_linked_size) {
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
    struct transfer *transfer = context;
    size_t size = unit * count;
    long status = current_status(transfer);
    if (!transfer->sink || (status != 200 && status != 206))
        return size;
    /* A server that ignores the range starts again from the first byte. */
    uint64_t offset = (status == 206 ? transfer->offset : 0) + transfer->received;
    transfer->received += size;
    if (offset + size > transfer->reached)
        transfer->reached = offset + size;
    transfer->sink_has_failed =
        !transfer->sink(transfer->context, offset, bytes, size, transfer->failure);
    extend_deadline(transfer);
    return transfer->sink_has_failed ? 0 : size;
}

/* libcurl calls this at least once a second. */
static int on_tick(void *context, curl_off_t expected, curl_off_t received, curl_off_t to_send,
                   curl_off_t sent)
{
    (void)expected, (void)received, (void)to_send, (void)sent;
    const struct transfer *transfer = context;
    return interrupt_signal() || clock_now_s() > transfer->deadline_s;
}

static CURL *configure(struct transfer *transfer, const char *url)
{
    struct http *http = transfer->http;
    if (!http->curl) {
        curl_global_init(CURL_GLOBAL_DEFAULT);
        http->curl = alloc_check(curl_easy_init());
    }
    CURL *curl = http->curl;
    curl_easy_reset(curl);
    SCOPED char *agent = alloc_format("troupe/%s", troupe_version());
    SCOPED char *range = alloc_format("%" PRIu64 "-", transfer->offset);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, agent);
    curl_easy_setopt(curl, CURLOPT_NOBODY, transfer->sink ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_RANGE, transfer->offset ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Otherwise an abort waits for a silent resolver. */
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
#endif
    if (http->environment->ca_bundle)
        curl_easy_setopt(curl, CURLOPT_CAINFO, http->environment->ca_bundle);
    return curl;
}

/* Fails with TROUPE_TIMEOUT for a hop that got no response, or one from an overloaded server. */
static bool outcome_check(struct transfer *transfer, CURLcode code, const char *url,
                          struct failure *failure)
{
    long status = transfer->response->status = current_status(transfer);
    transfer->is_untrusted =
        code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    if (code == CURLE_OK) {
        console_log(TROUPE_LOG_DEBUG, "%s %.*s: %ld", transfer->sink ? "GET" : "HEAD",
                    (int)strcspn(url, "?"), url, status);
        if (status != 429 && status < 500)
            return true;
        snprintf(transfer->reason, sizeof transfer->reason, "it answers with HTTP %ld", status);
    } else if (code == CURLE_ABORTED_BY_CALLBACK) {
        snprintf(transfer->reason, sizeof transfer->reason, "it does not answer");
    } else if (!transfer->reason[0]) {
        snprintf(transfer->reason, sizeof transfer->reason, "%s", curl_easy_strerror(code));
    }
    SCOPED char *origin = url_origin(url);
    return fail(failure, TROUPE_TIMEOUT,
                "cannot reach the hub at %s: %s. Set HF_ENDPOINT to a mirror or HTTPS_PROXY to a "
                "proxy, or give a local folder as the model",
                origin, transfer->reason);
}

static bool send_hop(struct transfer *transfer, const char *url, struct failure *failure)
{
    const struct hub_environment *environment = transfer->http->environment;
    SCOPED char *hub_origin = url_origin(environment->endpoint);
    SCOPED char *origin = url_origin(url);
    if (!hub_origin)
        return fail(failure, TROUPE_INVALID, "HF_ENDPOINT must start with https:// or http://");
    if (!origin)
        return fail(failure, TROUPE_INVALID, "the hub redirects to an address that is not HTTP");

    struct curl_slist *headers = NULL;
    if (environment->token && strcasecmp(origin, hub_origin) == 0) {
        SCOPED char *header = alloc_format("Authorization: Bearer %s", environment->token);
        headers = alloc_check(curl_slist_append(NULL, header));
    }
    char *reason = transfer->reason;
    reason[0] = '\0';
    transfer->wait = (struct wait_headers){0};
    CURL *curl = configure(transfer, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_slist_free_all(headers);

    if (interrupt_signal())
        return fail_quietly(failure);
    if (transfer->sink_has_failed)
        return false;
    return outcome_check(transfer, code, url, failure);
}

static bool follow_redirects(struct transfer *transfer, const char *first_url,
                             struct failure *failure)
{
    *transfer->response = (struct http_response){.size = -1};
    transfer->has_linked_etag = transfer->has_linked_size = false;
    transfer->offset = transfer->reached;
    transfer->received = 0;
    SCOPED char *url = alloc_format("%s", first_url);
    for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
        if (!send_hop(transfer, url, failure))
            return false;
        char *next = NULL;
        curl_easy_getinfo(transfer->http->curl, CURLINFO_REDIRECT_URL, &next);
        if (!next)
            return true;
        /* The CDN's address may be signed for GET alone. */
        if (!transfer->sink && transfer->has_linked_etag && transfer->has_linked_size) {
            transfer->response->status = 200;
            return true;
        }
        free(url);
        url = alloc_format("%s", next);
    }
    return fail(failure, TROUPE_SYSTEM, "the hub redirects in a circle. Check HF_ENDPOINT");
}

/* After a failed try, waits for the next one. If there is to be none, `failure` says why. */
static bool retry_wait(struct transfer *transfer, struct retry *retry, struct failure *failure)
{
    const struct wait_headers *wait = &transfer->wait;
    long status = transfer->response->status;
    struct retry_cause cause = {
        .need = transfer_need(transfer),
        .has_hub_answered = transfer->http->has_answered,
        .asked_s = status == 429 || status >= 500
                       ? retry_asked_s(wait->retry_after, wait->date, wait->rate_limit)
                       : -1,
        .longest_pause_s = silence_s(transfer),
    };
    double pause_s = retry_pause_s(retry, cause);
    if (pause_s < 0 && cause.asked_s >= 0)
        return fail(failure, TROUPE_TIMEOUT,
                    "the hub answers with HTTP %ld, and asks for a wait of %.0f s, after %d "
                    "retries. Troupe waits %d s at most. Try again later, or set HF_TOKEN for a "
                    "higher rate limit or HF_ENDPOINT to a mirror",
                    status, cause.asked_s, retry->failures - 1, RETRY_MAX_WAIT_S);
    /* Until the hub has responded at all, the tries share one deadline. */
    bool is_there = cause.has_hub_answered || cause.asked_s >= 0;
    double end_s = clock_now_s() + pause_s;
    if (pause_s < 0 || (!is_there && end_s >= transfer->deadline_s))
        return false;
    console_log(TROUPE_LOG_INFO, "a request to the hub failed: %s. Trying again in %g s",
                transfer->reason, pause_s);
    do {
        if (!wait_sleep(fmax(end_s - clock_now_s(), 0), failure))
            return false;
    } while (clock_now_s() < end_s);
    if (is_there)
        extend_deadline(transfer);
    return true;
}

static bool transfer_run(struct transfer *transfer, const char *url, struct failure *failure)
{
    transfer->failure = failure;
    extend_deadline(transfer);
    struct retry retry = {0};
    while (!follow_redirects(transfer, url, failure)) {
        if (failure->status != TROUPE_TIMEOUT || transfer->is_untrusted)
            return false;
        if (transfer->reached > transfer->offset) {
            retry = (struct retry){0};
            extend_deadline(transfer);
        } else if (!retry_wait(transfer, &retry, failure)) {
            return false;
        }
    }
    transfer->http->has_answered = true;
    return true;
}

bool http_head(struct http *http, const char *url, struct http_response *response,
               struct failure *failure)
{
    struct transfer transfer = {.http = http, .response = response};
    return transfer_run(&transfer, url, failure);
}

bool http_get(struct http *http, const char *url, uint64_t offset, http_sink *sink, void *context,
              struct http_response *response, struct failure *failure)
{
    struct transfer transfer = {
        .http = http, .response = response, .sink = sink, .context = context, .reached = offset};
    return transfer_run(&transfer, url, failure);
}

void http_close(struct http *http)
{
    if (!http->curl)
        return;
    curl_easy_cleanup(http->curl);
    curl_global_cleanup();
}

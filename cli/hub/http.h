/* Requests to the hub. The token goes to the hub's own origin and nowhere else. */
#pragma once

#include <curl/curl.h>

#include "cli/hub/environment.h"
#include "cli/hub/retry.h"

struct http {
    const struct hub_environment *environment; /* the caller sets this and `need` */
    enum retry_need need;
    CURL *curl;
    bool has_answered;
};

/* What the responses to one request said, its redirects included. */
struct http_response {
    long status;
    char commit[96];
    char etag[96]; /* without quotes */
    int64_t size;  /* negative if unknown */
    char error_code[64];
    char error_message[400];
};

/* Takes the body of a 200 or 206 response. `offset` is where in the file the bytes belong. */
typedef bool http_sink(void *context, uint64_t offset, const char *bytes, size_t size,
                       struct failure *failure);

/* A response with any status is a success. The call fails with TROUPE_TIMEOUT if the hub stays
 * unreachable, silent, overloaded or cut off through every retry. A retried GET asks only for the
 * bytes that it lacks. */
bool http_head(struct http *http, const char *url, struct http_response *response,
               struct failure *failure);
bool http_get(struct http *http, const char *url, uint64_t offset, http_sink *sink, void *context,
              struct http_response *response, struct failure *failure);
void http_close(struct http *http);

/* Percent-encodes all but letters, digits and "-._~". The caller frees the result. */
char *http_escape(const char *text);

/* Which other sites' pages a browser may let use the server.
 * Always: no response allows credentials, so a page cannot use a key that the browser has saved. */
#pragma once

#include "cli/http/request.h"
#include "cli/settings/settings.h"

/* Allows no origin when zeroed. */
struct cors {
    json_t *origins; /* an array of strings, or NULL if there are none */
    bool allows_any;
};

/* Each value is an origin, "*", or a JSON array of those. Free `cors` even if this fails. */
bool cors_init(struct cors *cors, const struct text_list *values, struct failure *failure);
void cors_free(struct cors *cors);

/* Whether a browser is asking if its page may send a request. It sends no key with the question. */
bool cors_is_preflight(const struct http_request *request);
/* True for a preflight, or for another site's request that is not a GET or a HEAD, unless its
 * origin is allowed. */
bool cors_forbids(const struct cors *cors, const struct http_request *request);
/* Appends the header lines that every response to this request needs. */
void cors_headers_write(const struct cors *cors, const struct http_request *request,
                        struct buffer *headers);

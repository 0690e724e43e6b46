/* The table that describes one HTTP API for generating text. An API only translates: a body into an
 * api_request, and a reply's parts into JSON. Its callers apply every limit. */
#pragma once

#include "cli/api/request.h"

struct json_writer;
struct reply_writer;
struct response_store;

/* What `parse` may know beyond the body, and what it may say beyond a failure. */
struct parse_context {
    const troupe_info *info;
    struct response_store *store;
    uint32_t key; /* the number of the client's API key */
    /* The memory that `parse` may take beyond what the body's size calls for. If that is too
     * little, it sets wanted_bytes and fails, and is called again with as much. */
    size_t spare_bytes;
    size_t wanted_bytes;
    /* A failure's HTTP status and code, if `parse` sets both. */
    int error_status;
    const char *error_code;
};

/* A field that an API names differently from a chat or completions request. */
struct field_name {
    const char *chat;
    const char *own;
};

/* Adds to the plan in writer->json. In a stream, it plans any number of whole events. */
typedef void reply_plan_fn(struct reply_writer *writer);

struct api {
    /* Fills `parsed`, through api_request_parse. It may change `body`, and runs on any thread. */
    bool (*parse)(struct api_request *parsed, json_t *body, struct parse_context *context,
                  struct failure *failure);
    const struct field_name *names; /* ends with a zeroed entry; may be NULL */

    /* A reply is `begin`, then `delta` for each run of a choice's output, then `end`. A stream
     * begins once a prompt is accepted. Any other reply begins when it is over, and has one delta
     * for each choice, in order. */
    reply_plan_fn *begin; /* may be NULL */
    reply_plan_fn *delta;
    reply_plan_fn *end;
    /* Ends a stream that has failed, at any point. The plan before it may have been dropped. */
    reply_plan_fn *error;
    bool keeps_output; /* a stream holds all of its output until it ends */

    /* Plans the response of a route that counts a prompt's tokens, if the API has one. */
    void (*count)(struct json_writer *json, size_t tokens);
};

/* The name that a chat or completions request has for the field in a library error. */
const char *chat_field_name(const char *field);
/* Gives a failure of the library or of api_request_parse the client's own names, as its field and
 * in its message. Returns false. */
bool fail_renamed(const struct api *api, const struct origins *origins, struct failure *failure);

/* A POST request, from the arrival of its body until its route has what it needs. The route's work
 * is a series of steps on worker threads, each charged to the budget while it runs.
 * Always: a JSON tree lives only within one step. */
#pragma once

#include "cli/api/api.h"
#include "cli/server/server.h"

struct post_request;

/* Runs on a worker thread, so it may use only the post_request and the server's constant fields. It
 * stores any failure in `failure`, and may ask for another step. */
typedef bool post_step_fn(struct post_request *post);

struct post_route {
    /* The first step. */
    bool (*read)(struct post_request *post, json_t *body);
    /* Runs on the event loop, after the last step. It must respond, now or later. */
    void (*finish)(struct post_request *post, struct connection *connection);
    const struct api *api; /* or NULL */
};

struct post_request {
    struct task task; /* must be first: a task is cast to its post_request */
    struct charge charge;
    struct server *server;
    const struct post_route *route;
    uint32_t key;
    /* Only the event loop uses it. NULL once it has its response, or the client has gone. */
    struct connection *connection;
    post_step_fn *step; /* the next step, or NULL */
    struct workers *step_workers;
    size_t step_work_bytes;
    size_t step_cost;
    struct evbuffer *body; /* empty once it is parsed */
    size_t spare_bytes;    /* as in struct parse_context */
    bool has_failed;
    int failure_status;       /* overrides the failure's HTTP status, or is 0 */
    const char *failure_code; /* set with failure_status */
    struct failure failure;

    /* What the steps make. `finish` may take ownership of `parsed` or `response`. */
    struct api_request *parsed;
    struct evbuffer *response;
    uint64_t prompt_tokens; /* the sum over its prompts, counted or estimated */
};

/* Takes the connection's body. */
void post_start(struct server *server, struct connection *connection,
                const struct post_route *route);
/* For a step: asks for another step. `work_bytes` and `cost` are as in struct task. */
void post_continue(struct post_request *post, post_step_fn *step, size_t work_bytes, size_t cost);
/* For a step: parses the body into `parsed`. */
bool post_parse(struct post_request *post, json_t *body);
/* For the first step: as post_parse, through the route's API. If that needs more memory, it fails
 * and the step runs again. */
bool post_parse_api(struct post_request *post, json_t *body);

/* The memory that the request holds between steps. */
size_t post_bytes(const struct post_request *post);
/* The memory needed to tokenize this much text. It also serves as the task's cost. */
size_t post_tokenizing_bytes(size_t text_bytes);
/* The memory of a parsed request, or 0 for NULL. */
size_t parsed_bytes(const struct api_request *parsed);
/* Accepts NULL. */
void parsed_destroy(struct api_request *parsed);

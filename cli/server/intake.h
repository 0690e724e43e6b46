/* A POST from when its body has arrived until its route has what it needs. The route's work on it
 * is a series of steps on the workers, each charged to the budget while it runs.
 * Always: a JSON tree lives only within one step. */
#pragma once

#include "cli/openai/request.h"
#include "cli/server/server.h"

struct intake;

/* On a worker, where it may use only the intake and what never changes in the server. A failure
 * goes in `failure`. It may ask for another step. */
typedef bool intake_step_fn(struct intake *intake);

struct intake_route {
    /* The first step. */
    bool (*read)(struct intake *intake, json_t *body);
    /* On the loop, after the last step. It must answer, now or later. */
    void (*finish)(struct intake *intake, struct connection *connection);
};

struct intake {
    struct task task; /* first, so that a task is its intake */
    struct charge charge;
    struct server *server;
    const struct intake_route *route;
    struct connection
        *connection;      /* the loop's alone; NULL once it has been answered, or has gone */
    intake_step_fn *step; /* the next one, or NULL */
    struct workers *step_workers;
    size_t step_work_bytes;
    size_t step_cost;
    struct evbuffer *body; /* empty once it is parsed */
    bool has_failed;
    int failure_status; /* if it is not the failure's own */
    struct failure failure;

    /* What the steps make. `finish` may take either. */
    struct openai_request *parsed;
    struct evbuffer *answer;
    uint64_t prompt_tokens; /* over all of its prompts: counted, or else estimated */
};

/* Takes the connection's body. */
void intake_start(struct server *server, struct connection *connection,
                  const struct intake_route *route);
/* For a step: asks for one more. The sizes are those of struct task. */
void intake_continue(struct intake *intake, intake_step_fn *step, size_t work_bytes, size_t cost);
/* For a step: parses the body into `parsed`. */
bool intake_parse(struct intake *intake, json_t *body, const troupe_info *info);

/* The memory that it holds between steps. */
size_t intake_bytes(const struct intake *intake);
/* The memory to tokenize so much text, which also serves as its cost. */
size_t intake_tokenizing_bytes(size_t text_bytes);
/* The memory of a parsed request, or 0 for NULL. */
size_t parsed_bytes(const struct openai_request *parsed);
/* Accepts NULL. */
void parsed_destroy(struct openai_request *parsed);

/* The engine's copy of the host program's request: checked, and with its defaults resolved. The
 * tokenizer adds the prompt, the reply style and the grammar. From TOKENIZED until FINISH the
 * request is immutable, and after that the detokenizer frees it. */
#pragma once

#include <stdatomic.h>

#include "actors/limits.h"
#include "memory/prefix_index.h"
#include "runtime/arena.h"
#include "runtime/clock.h"
#include "text/reply/reply_style.h"
#include "text/reply/stop_strings.h"

/* The bounds of the sampling parameters. Penalties and biases may be equally far below 0. */
enum {
    REQUEST_MAX_TEMPERATURE = 1000,
    REQUEST_MAX_PENALTY = 2,
    REQUEST_MAX_BIAS = 100,
    REQUEST_MAX_REPETITION = 100,
};
#define REQUEST_MIN_REPETITION 0.01F

/* What a request is checked against, and takes its end tokens from. */
struct vocabulary {
    const struct codec *codec; /* NULL if the model has no tokenizer */
    uint32_t size;
    int32_t end_tokens[LIMITS_MAX_END_TOKENS - TROUPE_MAX_STOPS];
    uint32_t end_token_count;
};

/* Whose fair share of the engine a request uses. */
struct owner {
    uint64_t tenant; /* a hash of its name */
    uint64_t flow;   /* the same for all requests of one list, and for no other */
};

struct digest {
    uint8_t bytes[32];
};

/* A list: the settings of a request, which are everything but its input. The host may submit many
 * inputs under one list, and any other request has a list of its own. A list is immutable once its
 * first request is submitted, and its last reference frees it. */
struct troupe_list {
    troupe_request params;
    int32_t *end_tokens; /* the stop tokens, and the model's unless ignore_eos */
    uint32_t end_token_count;
    troupe_logit_bias *early_biases; /* used below min_tokens: the biases, and bans on end tokens */
    uint32_t early_bias_count;
    struct stop_table stops;
    struct digest grammar_digest; /* of the fields that a grammar is compiled from */
    size_t grammar_bytes;         /* the size of those fields */

    /* The engine sets these before the first request is submitted. */
    const troupe_engine *engine;
    struct owner owner;
    /* Keeps its blocks in the prefix cache apart from those of other tenants and cache_salts. */
    struct prefix salt;
    uint64_t opened_ns; /* from which timeout_ms counts */

    atomic_uint references;
    troupe_allocator allocator; /* a copy, as the host may hold the list after the engine closes */
    struct arena arena;
};

struct request {
    troupe_request params; /* with every default resolved */
    troupe_list *list;
    troupe_id id;
    struct inbox *inbox;
    uint64_t arrival_ns;
    struct prefix salt; /* set at submit: the list's, or a unique one if the prefix cache is off */

    size_t input_bytes;   /* the size of all that the prompt is made from */
    struct buffer prompt; /* of int32_t */
    /* How to parse the output for reasoning and tool calls, and whether it needs a grammar. */
    struct reply_style style;
    const struct grammar *grammar; /* or NULL; the tokenizer keeps it until GRAMMAR_RELEASE */
    struct error error;            /* why the tokenizer refused the request */
    troupe_timing timing;          /* the scheduler sets it just before FINISH */
    troupe_event *finished;        /* allocated at submit, so that it can always be delivered */
    struct arena arena;
};

extern const struct error request_cancelled;
extern const struct error request_timed_out;

/* Checks that there is exactly one input, and that it is valid. */
bool request_check_input(const troupe_request *params, const struct vocabulary *vocabulary,
                         struct error *error);
/* Checks every field but the input. */
bool request_check_shared(const troupe_request *params, const struct vocabulary *vocabulary,
                          struct error *error);
/* Checks every field. */
bool request_check(const troupe_request *params, const struct vocabulary *vocabulary,
                   struct error *error);

/* These copy checked parameters, and return NULL if memory ran out. A list takes all of `params`
 * except the input and user_data, and a request in that list takes only those two. */
troupe_list *list_new(const troupe_request *params, const struct vocabulary *vocabulary,
                      const troupe_allocator *allocator);
void list_release(troupe_list *list);
struct request *request_new_in_list(troupe_list *list, const troupe_request *params,
                                    const troupe_allocator *allocator);
/* A request with a list of its own. */
struct request *request_new(const troupe_request *params, const struct vocabulary *vocabulary,
                            const troupe_allocator *allocator);
void request_free(struct request *request);

static inline const int32_t *request_prompt(const struct request *request)
{
    return (const int32_t *)request->prompt.bytes;
}

static inline size_t request_prompt_count(const struct request *request)
{
    return request->prompt.size / sizeof(int32_t);
}

/* How many of a prompt's last tokens truncate_prompt_tokens keeps. */
static inline size_t request_kept_count(const troupe_request *params, size_t count)
{
    size_t limit = params->truncate_prompt_tokens;
    return limit && limit < count ? limit : count;
}

static inline bool request_is_chat(const struct request *request)
{
    return request->params.messages || request->params.messages_json;
}

static inline bool request_is_penalized(const struct request *request)
{
    const troupe_request *params = &request->params;
    return params->repetition_penalty != 1 || params->presence_penalty != 0 ||
           params->frequency_penalty != 0;
}

/* A request counts as arriving one second later for each unit of priority. So every request ages,
 * and in time goes before any new one. */
static inline int64_t request_delay_ns(const struct request *request)
{
    return request->params.priority * (int64_t)NS_PER_S;
}

static inline int64_t request_deadline_ns(const struct request *request, uint64_t from_ns)
{
    return (int64_t)(from_ns + request->params.timeout_ms * NS_PER_MS);
}

bool request_ends_at(const struct request *request, int32_t token);

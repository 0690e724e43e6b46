/* The body of a completions or chat request, checked and put in the library's terms. Every other
 * API translates its bodies to these. */
#pragma once

#include "cli/api/origins.h"
#include "cli/base/json.h"

/* What the body asks of the reply, beyond what it asks of the engine. */
struct reply_options {
    bool is_chat;
    bool is_streamed;
    bool has_usage_chunk;
    bool has_usage_in_chunks;
    bool has_echo;
    bool has_token_ids;
    bool has_no_output;  /* max_tokens was 0, so the one token that is generated is dropped */
    int logprobs;        /* alternatives to show for each token; negative: no logprobs at all */
    int prompt_logprobs; /* the same, for the prompt's tokens */
    uint32_t choices;    /* for each prompt */
    uint32_t prompt_count;
    uint32_t max_prompt_tokens; /* a longer prompt is truncated; 0: none is */
    uint32_t stop_token_count;
    int32_t stop_tokens[TROUPE_MAX_STOPS];
};

/* The alternatives to keep for each prompt token. Negative if the prompt is not scored. */
static inline int reply_options_scores(const struct reply_options *options)
{
    return options->has_echo && options->logprobs > options->prompt_logprobs
               ? options->logprobs
               : options->prompt_logprobs;
}

/* Either `text` or `tokens` is set. */
struct request_prompt {
    char *text;
    int32_t *tokens;
    size_t count; /* bytes of text, or tokens */
};

struct request_size {
    size_t prompt_bytes; /* all the prompts together */
    size_t shared_bytes; /* all the other fields together */
    size_t tree_bytes;   /* the JSON fields, once the engine has parsed them */
};

/* What an API keeps from `parse` until its reply is freed. It is the first member of the API's own
 * struct. */
struct api_state {
    void (*destroy)(struct api_state *state);
    size_t bytes; /* all the memory that it holds now */
};

struct api_request {
    troupe_request request; /* points into the fields below, so the struct must not be moved */
    struct reply_options options;

    struct request_size size;
    struct api_state *state; /* or NULL */
    struct origins origins;

    json_t *body;                   /* set only during parsing */
    struct request_prompt *prompts; /* options.prompt_count of them; NULL for a chat */
    bool is_list;
    char *strings; /* the request's copies of strings in the body */
    char *messages_json;
    char *tools_json;
    char *template_kwargs_json;
    char *json_schema;
    const char **one_of;
    const char **allowed_tools;
    troupe_logit_bias *logit_biases;
    const char *stop[TROUPE_MAX_STOPS];
};

/* `body` is a JSON object, and is not needed afterwards. Sampling fields that it leaves out come
 * from `info`, which may be NULL. A failure names the field at fault, and leaves nothing to
 * free. */
bool api_request_parse(struct api_request *parsed, json_t *body, const troupe_info *info,
                       struct failure *failure);
/* Points `request` at one of the prompts. After parsing, the first is selected. */
void api_request_select(struct api_request *parsed, uint32_t index);
/* Makes it a request that only fills the prefix cache. */
void api_request_drop_output(struct api_request *parsed);
void api_request_free(struct api_request *parsed);
/* Fails unless the body has this field. */
bool field_require(const json_t *body, const char *name, struct failure *failure);

/* A top_p that a user gives as 0 keeps the likeliest token alone, where the library would read 0 as
 * "off". Returns the value for the library. */
float request_top_p(float given);

/* Gives the request the default sampling of `info`, which may be NULL. */
troupe_request request_with_sampling(troupe_request request, const troupe_info *info);

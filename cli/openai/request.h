/* The body of an OpenAI completions or chat request, checked and put in the library's terms. */
#pragma once

#include "cli/base/json.h"

/* What the body asks of the reply, beyond what it asks of the engine. */
struct reply_form {
    bool is_chat;
    bool is_streamed;
    bool has_usage_chunk;
    bool has_echo;
    bool has_token_ids;
    bool has_no_output;  /* max_tokens was 0, so the one token that is generated is dropped */
    int logprobs;        /* alternatives to show for each token; negative: no logprobs at all */
    int prompt_logprobs; /* likewise */
    uint32_t choices;    /* for each prompt */
    uint32_t prompt_count;
};

/* The alternatives to keep for each prompt token. Negative if the prompt is not scored. */
static inline int reply_form_scores(const struct reply_form *form)
{
    return form->has_echo && form->logprobs > form->prompt_logprobs ? form->logprobs
                                                                    : form->prompt_logprobs;
}

/* Text, or else tokens. */
struct request_prompt {
    char *text;
    int32_t *tokens;
    size_t count; /* of bytes or of tokens */
};

struct request_size {
    size_t prompt_bytes; /* of all its prompts */
    size_t shared_bytes; /* of every other field */
    size_t tree_bytes;   /* that its JSON fields take once they are parsed again */
};

struct openai_request {
    troupe_request request; /* points into the fields below, so the struct must not be moved */
    struct reply_form form;

    struct request_size size;

    json_t *body;                   /* while it is being parsed */
    struct request_prompt *prompts; /* form.prompt_count of them; NULL for a chat */
    bool is_list;
    char *strings; /* the request's copies of strings in the body */
    char *messages_json;
    char *tools_json;
    char *template_kwargs_json;
    char *json_schema;
    const char **one_of;
    troupe_logit_bias *logit_biases;
    const char *stop[TROUPE_MAX_STOPS];
    int32_t stop_tokens[TROUPE_MAX_STOPS];
};

/* Keeps nothing of the body, an object. Sampling that it leaves out comes from `info`, which
 * may be NULL. A failure names the field at fault, and leaves nothing to free. */
bool openai_request_parse(struct openai_request *parsed, json_t *body, const troupe_info *info,
                          struct failure *failure);
/* Makes `request` that of one of the prompts. At first it is the first one's. */
void openai_request_select(struct openai_request *parsed, uint32_t index);
void openai_request_free(struct openai_request *parsed);

/* Gathers a request's events, and builds the reply that an OpenAI server would give. */
#pragma once

#include "cli/openai/request.h"

enum {
    HTTP_OK = 200,
    HTTP_BAD_REQUEST = 400,
    HTTP_SERVER_ERROR = 500,
};

struct openai_reply;

/* `model` and `tokenizer`, which may be NULL, must outlive the reply. */
struct openai_reply *openai_reply_create(const struct reply_form *form, const char *model,
                                         const troupe_tokenizer *tokenizer);
/* Accepts NULL. */
void openai_reply_destroy(struct openai_reply *reply);

void openai_reply_add(struct openai_reply *reply, const troupe_event *event);
/* The body, once a FINISHED without an error has been added. */
json_t *openai_reply_body(const struct openai_reply *reply);

int openai_error_status(const struct failure *failure);
json_t *openai_error_body(const struct failure *failure);

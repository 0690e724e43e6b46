/* What the replies of the chat and completions APIs share: OpenAI's list of choices, with vLLM's
 * additions. Each chunk of a stream is such a reply, with one choice. */
#pragma once

#include "cli/api/reply_writer.h"

reply_plan_fn choices_plan_begin;
reply_plan_fn choices_plan_end;
reply_plan_fn choices_plan_error;

/* A delta is these two calls, with the value of the choice's member `name` between them. */
void choice_plan_open(struct reply_writer *writer, const char *name);
void choice_plan_close(struct reply_writer *writer);

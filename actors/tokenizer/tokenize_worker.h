/* Tokenizer's worker: does the tokenizer's long tasks on a thread of its own, one at a time, so
 * that short ones never wait for them. It decides nothing.
 * In: TASK.  Out: one TASK_DONE for each. */
#pragma once

#include "actors/channel.h"
#include "actors/config.h"

struct tokenize_worker {
    const struct actor_config *config;
    struct channel *from_tokenizer;
    struct channel *to_tokenizer;
};

/* Does a task on the caller's thread. A failure is in the request's error. */
void tokenizer_task_run(const struct actor_config *config, struct tokenizer_task *task);
uint64_t tokenize_worker_run_once(void *state, uint64_t now_ns);

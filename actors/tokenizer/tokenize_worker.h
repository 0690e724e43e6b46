/* Tokenize worker: does the tokenizer's long tasks on its own thread, so that short tasks never
 * wait for them. It makes no decisions.
 *
 * In:     TASK.
 * Out:    TASK_DONE.
 * Always: one TASK_DONE for each TASK. */
#pragma once

#include "actors/channel.h"
#include "actors/config.h"

struct tokenize_worker {
    const struct actor_config *config;
    struct channel *from_tokenizer;
    struct channel *to_tokenizer;
};

/* Does a task on the caller's thread. On failure it fills the request's error. */
void tokenizer_task_run(const struct actor_config *config, struct tokenizer_task *task);
uint64_t tokenize_worker_run_once(void *actor, uint64_t now_ns);

/* The tokenize worker, and the tasks that it shares with the tokenizer. */
#include "actors/tokenizer/tokenize_worker.h"

#include "actors/tokenizer/prompt.h"
#include "runtime/actor_thread.h"
#include "text/reply/reply_grammar.h"

void tokenizer_task_run(const struct actor_config *config, struct tokenizer_task *task)
{
    struct request *request = task->request;
    if (task->max_edges == 0) {
        task->has_failed = !prompt_prepare(config, request, task->limit);
        task->is_too_large = task->limit && task->limit->is_exceeded;
        return;
    }
    task->arena = (struct arena){.allocator = config->allocator};
    task->grammar = reply_grammar_try(&request->style, &request->params, task->max_edges,
                                      &task->is_too_large, &task->arena, &request->error);
    task->has_failed = !task->grammar;
    if (task->has_failed)
        arena_free(&task->arena);
}

uint64_t tokenize_worker_run_once(void *actor, uint64_t now_ns)
{
    (void)now_ns;
    struct tokenize_worker *worker = actor;
    struct message message;
    if (channel_receive(worker->from_tokenizer, &message)) {
        struct tokenizer_task *task = message.task.task;
        tokenizer_task_run(worker->config, task);
        channel_send(worker->to_tokenizer,
                     (struct message){MESSAGE_TASK_DONE, .id = message.id, .task_done = {task}});
    }
    return ACTOR_IDLE;
}

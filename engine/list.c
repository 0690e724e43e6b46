/* Lists of prompts, which have their other fields and their fair share of the engine in common. */
#include "engine/queue.h"
#include "engine/sized.h"
#include "runtime/host_buffer.h"

static bool list_open(troupe_engine *engine, const troupe_request *given, troupe_list **list,
                      struct error *error)
{
    troupe_request shared;
    if (!fork_guard_check(engine->fork_guard, error) || !sized_read_request(&shared, given, error))
        return false;
    if (shared.prompt || shared.prompt_tokens || shared.messages || shared.messages_json ||
        shared.user_data)
        return error_invalid(error, shared.user_data ? "user_data" : "prompt",
                             "a list's shared fields have no input or user_data; give those with "
                             "each item");
    if (request_chat_field(&shared))
        return error_invalid(error, request_chat_field(&shared),
                             "tools, template variables and a reasoning effort need messages, not "
                             "a list of prompts");
    if (!request_check_shared(&shared, &engine->config.vocabulary, error))
        return false;
    *list = list_new(&shared, &engine->config.vocabulary, &engine->allocator);
    if (!*list)
        return error_no_memory(error);
    list_identify(*list, engine);
    return true;
}

troupe_status troupe_list_open(troupe_engine *engine, const troupe_request *shared,
                               troupe_list **list, troupe_error **error)
{
    if (list)
        *list = NULL;
    if (!engine || !list)
        return outcome_report_null("engine or list", error);
    struct error cause;
    return outcome_report(list_open(engine, shared, list, &cause), &cause, &engine->allocator,
                          error);
}

static bool item_submit(troupe_queue *queue, troupe_list *list, const troupe_list_item *item,
                        troupe_id *id, struct error *error)
{
    if (list->engine != queue->engine)
        return error_invalid(error, NULL, "the list and the queue belong to different engines");
    troupe_request input = {
        .user_data = item->user_data,
        .prompt = item->prompt,
        .prompt_size = item->prompt_size,
        .prompt_tokens = item->prompt_tokens,
        .prompt_token_count = item->prompt_token_count,
    };
    return request_check_input(&input, &queue->engine->config.vocabulary, error) &&
           queue_submit_checked(queue, list, &input, id, error);
}

troupe_status troupe_list_submit(troupe_queue *queue, troupe_list *list,
                                 const troupe_list_item *item, troupe_id *id, troupe_error **error)
{
    if (id)
        *id = 0;
    if (!queue || !list || !item)
        return outcome_report_null("queue, list or item", error);
    struct error cause;
    bool accepted = fork_guard_check(queue->engine->fork_guard, &cause) &&
                    item_submit(queue, list, item, id, &cause);
    return outcome_report(accepted, &cause, &queue->engine->allocator, error);
}

void troupe_list_release(troupe_list *list)
{
    list_release(list);
}

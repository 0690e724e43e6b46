/* The size of a window, and its places in the queue. */
#include "cli/server/window.h"

#include <stdio.h>
#include <sys/param.h>

#include "cli/openai/reply_memory.h"
#include "cli/server/intake.h"

enum {
    BATCHES_AHEAD = 2, /* of sequences, so that a slot never waits for the next prompt */
    BUDGET_PARTS = 16, /* of which a list's running prompts may take one */
    LEAST_PROMPTS = 2,
};

bool window_check_room(const struct server *server, uint32_t key, struct failure *cause)
{
    const struct quota *queue = &server->queue;
    if (quota_room(queue, key) > 0)
        return true;
    if (queue->used == queue->total)
        return fail(cause, TROUPE_BUSY,
                    "%u requests are already in flight. Try again when one has finished, or raise "
                    "--max-queue",
                    queue->used);
    return fail(cause, TROUPE_BUSY,
                "this API key has %u requests in flight, and the rest of --max-queue is kept for "
                "other keys. Try again when one has finished",
                queue->held[key]);
}

static uint32_t prompts_at_once(const struct server *server, struct exchange_request request)
{
    const troupe_info *info = server->session->info;
    const struct reply_form *form = &request.parsed->form;
    size_t tokens = request.prompt_tokens / form->prompt_count;
    size_t prompt_bytes = engine_bytes_at_submit(request.parsed) + engine_bytes_of_tokens(tokens) +
                          engine_bytes_of_scores(form, tokens);
    size_t by_slots = (size_t)BATCHES_AHEAD * info->max_batch * info->replicas / form->choices;
    size_t by_memory = server->budget.limit / BUDGET_PARTS / prompt_bytes;
    return (uint32_t)MAX(MIN(MAX(by_slots, LEAST_PROMPTS), by_memory), 1);
}

void window_open(struct window *window, struct server *server, uint32_t key,
                 struct openai_reply *reply, struct exchange_request request)
{
    *window = (struct window){
        .server = server,
        .key = key,
        .reply = reply,
        .parsed = request.parsed,
        .most = prompts_at_once(server, request),
    };
    snprintf(window->tenant, sizeof window->tenant, "key %u", key);
    request.parsed->request.tenant = window->tenant;
    server->open_windows++;
}

static void places_set(struct window *window, uint32_t places)
{
    quota_add(&window->server->queue, window->key, (int32_t)(places - window->places));
    window->places = places;
}

static void submitting_end(struct window *window)
{
    window->server->open_windows -= window->parsed != NULL;
    parsed_destroy(window->parsed);
    window->parsed = NULL;
}

static bool may_submit(const struct window *window)
{
    const struct openai_reply *reply = window->reply;
    const struct quota *queue = &window->server->queue;
    if (reply->failure || reply->submitted == reply->form.prompt_count)
        return false;
    /* A stream's prompts count until they are written, so a list goes at its reader's pace. */
    uint32_t open = reply->form.is_streamed ? reply->submitted - reply->retired : reply->running;
    if (open >= window->most)
        return false;
    uint32_t equal_share = queue->total / 2 / window->server->open_windows;
    return reply->running == 0 || (reply->running < equal_share &&
                                   quota_room(queue, window->key) > queue->held[window->key]);
}

bool window_advance(struct window *window)
{
    struct openai_reply *reply = window->reply;
    bool is_accepted = true;
    for (places_set(window, reply->running); may_submit(window);
         places_set(window, reply->running)) {
        struct failure cause;
        is_accepted =
            openai_reply_submit_next(reply, window->parsed, window->server->session->queue, &cause);
        if (!is_accepted)
            openai_reply_fail(reply, &cause);
    }
    if (reply->failure || reply->submitted == reply->form.prompt_count)
        submitting_end(window);
    else
        places_set(window, MAX(reply->running, 1));
    return is_accepted;
}

void window_close(struct window *window)
{
    submitting_end(window);
    places_set(window, 0);
}

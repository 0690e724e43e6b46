/* Decides how many of a request's prompts run at once, and holds their slots in the queue. */
#include "cli/server/submitter.h"

#include <stdio.h>
#include <sys/param.h>

#include "cli/api/reply_memory.h"
#include "cli/server/post_request.h"

enum {
    BATCHES_AHEAD = 2, /* batches of sequences, so the engine never waits for the next prompt */
    BUDGET_PARTS = 16, /* a list's running prompts may take one such part of the budget */
    MIN_PROMPTS = 2,
};

bool submitter_check_room(const struct server *server, uint32_t key, struct failure *cause)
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

static uint32_t prompts_at_once(const struct server *server, struct generation_request request)
{
    const troupe_info *info = server->session->info;
    const struct reply_options *options = &request.parsed->options;
    size_t tokens = request.prompt_tokens / options->prompt_count;
    size_t prompt_bytes = engine_bytes_at_submit(request.parsed) + engine_bytes_of_tokens(tokens) +
                          engine_bytes_of_scores(options, tokens);
    size_t by_slots = (size_t)BATCHES_AHEAD * info->max_batch * info->replicas / options->choices;
    size_t by_memory = server->budget.limit / BUDGET_PARTS / prompt_bytes;
    return (uint32_t)MAX(MIN(MAX(by_slots, MIN_PROMPTS), by_memory), 1);
}

void submitter_open(struct submitter *submitter, struct server *server, uint32_t key,
                    struct api_reply *reply, struct generation_request request)
{
    *submitter = (struct submitter){
        .server = server,
        .key = key,
        .reply = reply,
        .parsed = request.parsed,
        .max = prompts_at_once(server, request),
    };
    snprintf(submitter->tenant, sizeof submitter->tenant, "key %u", key);
    request.parsed->request.tenant = submitter->tenant;
    server->active_submitters++;
}

static void slots_set(struct submitter *submitter, uint32_t slots)
{
    quota_add(&submitter->server->queue, submitter->key, (int32_t)(slots - submitter->slots));
    submitter->slots = slots;
}

static void submitting_end(struct submitter *submitter)
{
    submitter->server->active_submitters -= submitter->parsed != NULL;
    parsed_destroy(submitter->parsed);
    submitter->parsed = NULL;
}

static bool may_submit(const struct submitter *submitter)
{
    const struct api_reply *reply = submitter->reply;
    const struct quota *queue = &submitter->server->queue;
    if (reply->failure || reply->submitted == reply->options.prompt_count)
        return false;
    /* A stream's prompts count until they are written, so a list goes at its reader's pace. */
    uint32_t open = reply->options.is_streamed ? reply->submitted - reply->retired : reply->running;
    if (open >= submitter->max)
        return false;
    uint32_t equal_share = queue->total / 2 / submitter->server->active_submitters;
    return reply->running == 0 || (reply->running < equal_share &&
                                   quota_room(queue, submitter->key) > queue->held[submitter->key]);
}

bool submitter_advance(struct submitter *submitter)
{
    struct api_reply *reply = submitter->reply;
    bool is_accepted = true;
    for (slots_set(submitter, reply->running); may_submit(submitter);
         slots_set(submitter, reply->running)) {
        struct failure cause;
        is_accepted = api_reply_submit_next(reply, submitter->parsed,
                                            submitter->server->session->queue, &cause);
        if (!is_accepted)
            api_reply_fail(reply, &cause);
    }
    if (reply->failure || reply->submitted == reply->options.prompt_count)
        submitting_end(submitter);
    else
        slots_set(submitter, MAX(reply->running, 1));
    return is_accepted;
}

void submitter_close(struct submitter *submitter)
{
    submitting_end(submitter);
    slots_set(submitter, 0);
}

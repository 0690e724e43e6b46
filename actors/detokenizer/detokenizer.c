/* The detokenizer actor. delivery.c does the work for each request. */
#include "actors/detokenizer/detokenizer.h"

#include "runtime/actor_thread.h"
#include "runtime/inbox.h"

bool detokenizer_init(struct detokenizer *detokenizer, struct arena *arena)
{
    uint32_t places = detokenizer->config->limits.max_queue;
    detokenizer->outputs = arena_new(arena, places, sizeof *detokenizer->outputs);
    return detokenizer->outputs != NULL;
}

static struct request_output *request_output_of(struct detokenizer *detokenizer, troupe_id id)
{
    return &detokenizer->outputs[limits_request_index(&detokenizer->config->limits, id)];
}

static void event_offer(struct request_output *output)
{
    if (output->has_unread)
        return;
    struct inbox *inbox = output->request->inbox;
    troupe_event *event = request_output_next(output);
    if (!event)
        return;
    output->has_unread = event->kind != TROUPE_EVENT_FINISHED;
    inbox_post(inbox, event);
}

static void tokens_deliver(struct detokenizer *detokenizer, struct step *step)
{
    for (uint32_t i = 0; i < step->plan.sample_count; i++) {
        struct result_info info = step->result_infos[i];
        if (info.kind == RESULT_SKIP)
            continue;
        struct request_output *output = request_output_of(detokenizer, info.id);
        enum output_action action = request_output_add(output, info, &step->results[i]);
        if (action != ACTION_NONE)
            channel_send(detokenizer->to_scheduler,
                         (struct message){action == ACTION_STOP ? MESSAGE_STOP : MESSAGE_ABORT,
                                          info.choice, .id = info.id});
        event_offer(output);
    }
    channel_send(detokenizer->to_scheduler, (struct message){MESSAGE_RECYCLE, .step = step});
}

static void scheduler_handle(struct detokenizer *detokenizer, struct message message)
{
    if (message.kind == MESSAGE_TOKENS) {
        tokens_deliver(detokenizer, message.step);
        return;
    }
    struct request_output *output = request_output_of(detokenizer, message.id);
    if (message.kind == MESSAGE_START) {
        request_output_start(output, detokenizer->config, message.request);
    } else {
        request_output_finish(output, message.request, message.number, message.error);
        stat_add(&detokenizer->config->stats->requests_finished, 1);
    }
    event_offer(output);
}

uint64_t detokenizer_run_once(void *state, uint64_t now_ns)
{
    (void)now_ns;
    struct detokenizer *detokenizer = state;
    /* Each sender gets a bounded turn, so that neither a busy engine nor a busy reader starves the
     * other. */
    struct message message;
    bool has_received = channel_receive(detokenizer->from_scheduler, &message);
    if (has_received)
        scheduler_handle(detokenizer, message);
    for (uint32_t reads = channel_depth(detokenizer->from_host); reads > 0; reads--) {
        if (!channel_receive(detokenizer->from_host, &message))
            break;
        struct request_output *output = request_output_of(detokenizer, message.id);
        output->has_unread = false;
        event_offer(output);
    }
    return has_received ? ACTOR_AGAIN : ACTOR_IDLE;
}

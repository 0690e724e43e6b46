/* The detokenizer actor. request_output.c does the work for each request. */
#include "actors/detokenizer/detokenizer.h"

#include "runtime/actor_thread.h"
#include "runtime/inbox.h"

bool detokenizer_init(struct detokenizer *detokenizer, const struct actor_config *config,
                      struct detokenizer_channels channels, struct arena *arena)
{
    *detokenizer = (struct detokenizer){.config = config, .channels = channels};
    detokenizer->outputs = arena_new(arena, config->limits.max_queue, sizeof *detokenizer->outputs);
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
    struct channel *to_scheduler = detokenizer->channels.to_scheduler;
    for (uint32_t i = 0; i < step->plan.sample_count; i++) {
        struct result_info info = step->result_infos[i];
        if (info.kind == RESULT_SKIP)
            continue;
        struct request_output *output = request_output_of(detokenizer, info.id);
        enum output_action action = request_output_add(output, info, &step->results[i]);
        if (action == ACTION_STOP)
            channel_send(to_scheduler,
                         (struct message){MESSAGE_STOP, .id = info.id, .stop = {info.choice}});
        else if (action == ACTION_ABORT)
            channel_send(to_scheduler, (struct message){MESSAGE_ABORT, .id = info.id});
        event_offer(output);
    }
    channel_send(to_scheduler, (struct message){MESSAGE_RECYCLE, .recycle = {step}});
}

static void scheduler_handle(struct detokenizer *detokenizer, struct message message)
{
    if (message.kind == MESSAGE_TOKENS) {
        tokens_deliver(detokenizer, message.tokens.step);
        return;
    }
    struct request_output *output = request_output_of(detokenizer, message.id);
    if (message.kind == MESSAGE_START) {
        request_output_start(output, detokenizer->config, message.start.request);
    } else {
        request_output_finish(output, detokenizer->config, message.finish);
        stat_add(&detokenizer->config->stats->requests_finished, 1);
    }
    event_offer(output);
}

uint64_t detokenizer_run_once(void *actor, uint64_t now_ns)
{
    (void)now_ns;
    struct detokenizer *detokenizer = actor;
    /* Read a bounded amount from each sender, so that neither can starve the other. */
    struct message message;
    bool has_received = channel_receive(detokenizer->channels.from_scheduler, &message);
    if (has_received)
        scheduler_handle(detokenizer, message);
    for (uint32_t reads = channel_depth(detokenizer->channels.from_host); reads > 0; reads--) {
        if (!channel_receive(detokenizer->channels.from_host, &message))
            break;
        struct request_output *output = request_output_of(detokenizer, message.id);
        output->has_unread = false;
        event_offer(output);
    }
    return has_received ? ACTOR_AGAIN : ACTOR_IDLE;
}

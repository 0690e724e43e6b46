/* The detokenizer actor. delivery.c does the work for each request. */
#include "actors/detokenizer/detokenizer.h"

#include "runtime/inbox.h"
#include "runtime/stage.h"

bool detokenizer_init(struct detokenizer *detokenizer, struct arena *arena)
{
    uint32_t places = detokenizer->config->limits.max_queue;
    detokenizer->deliveries = arena_new(arena, places, sizeof *detokenizer->deliveries);
    return detokenizer->deliveries != NULL;
}

static struct delivery *delivery_of(struct detokenizer *detokenizer, troupe_id id)
{
    return &detokenizer->deliveries[limits_place_of(&detokenizer->config->limits, id)];
}

static void event_offer(struct delivery *delivery)
{
    if (delivery->has_unread)
        return;
    struct inbox *inbox = delivery->request->inbox;
    troupe_event *event = delivery_next(delivery);
    if (!event)
        return;
    delivery->has_unread = event->kind != TROUPE_EVENT_FINISHED;
    inbox_post(inbox, event);
}

static void tokens_deliver(struct detokenizer *detokenizer, struct step *step)
{
    for (uint32_t i = 0; i < step->plan.sample_count; i++) {
        struct label label = step->labels[i];
        if (label.kind == LABEL_SKIP)
            continue;
        struct delivery *delivery = delivery_of(detokenizer, label.id);
        enum verdict verdict = delivery_add(delivery, label, &step->results[i]);
        if (verdict != VERDICT_NONE)
            edge_send(detokenizer->to_scheduler,
                      (struct message){verdict == VERDICT_STOP ? MESSAGE_STOP : MESSAGE_ABORT,
                                       label.choice, .id = label.id});
        event_offer(delivery);
    }
    edge_send(detokenizer->to_scheduler, (struct message){MESSAGE_RECYCLE, .step = step});
}

static void scheduler_handle(struct detokenizer *detokenizer, struct message message)
{
    if (message.kind == MESSAGE_TOKENS) {
        tokens_deliver(detokenizer, message.step);
        return;
    }
    struct delivery *delivery = delivery_of(detokenizer, message.id);
    if (message.kind == MESSAGE_START) {
        delivery_start(delivery, detokenizer->config, message.request);
    } else {
        delivery_finish(delivery, message.request, message.number, message.error);
        stat_add(&detokenizer->config->stats->requests_finished, 1);
    }
    event_offer(delivery);
}

uint64_t detokenizer_step(void *state, uint64_t now_ns)
{
    (void)now_ns;
    struct detokenizer *detokenizer = state;
    /* Each sender gets a bounded turn, so that neither a busy engine nor a busy reader starves the
     * other. */
    struct message message;
    bool heard_scheduler = edge_receive(detokenizer->from_scheduler, &message);
    if (heard_scheduler)
        scheduler_handle(detokenizer, message);
    for (uint32_t reads = edge_depth(detokenizer->from_host); reads > 0; reads--) {
        if (!edge_receive(detokenizer->from_host, &message))
            break;
        struct delivery *delivery = delivery_of(detokenizer, message.id);
        delivery->has_unread = false;
        event_offer(delivery);
    }
    return heard_scheduler ? ACTOR_AGAIN : ACTOR_IDLE;
}

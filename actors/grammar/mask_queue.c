/* Start-time fair queueing, on two levels. */
#include "actors/grammar/mask_queue.h"

#include "runtime/clock.h"
#include "runtime/integer.h"

#define ACCOUNT_IDLE_NS (1000 * NS_PER_MS)

enum {
    NEWCOMER_CREDIT = 8 << 20, /* in work: enough for the uncached masks of an ordinary reply */
    /* Virtual time advances by 1/this of a fair share even while only new accounts are served, so
     * that a stream of them cannot starve the others. */
    VIRTUAL_TIME_DRIFT_DIVISOR = 4,
};

static void account_catch_up(struct mask_account *account)
{
    uint64_t virtual_time = account->parent->virtual_time;
    if (account->waiting == 0 && virtual_time > NEWCOMER_CREDIT)
        account->work = MAX(account->work, virtual_time - NEWCOMER_CREDIT);
}

static struct mask_account *child_prepare(struct mask_queue *queue, struct mask_account *parent,
                                          uint64_t key, uint64_t now_ns)
{
    struct mask_account *child = parent->children;
    while (child && child->key != key)
        child = child->next;
    if (!child) {
        child =
            queue->free_accounts ? queue->free_accounts : arena_new(queue->arena, 1, sizeof *child);
        if (!child)
            return NULL;
        queue->free_accounts = child->next;
        *child = (struct mask_account){key, .parent = parent, .next = parent->children};
        parent->children = child;
    }
    if (child->waiting == 0)
        child->since_ns = now_ns;
    account_catch_up(child);
    return child;
}

struct mask_account *mask_queue_account(struct mask_queue *queue, struct owner owner,
                                        uint64_t now_ns)
{
    struct mask_account *tenant = child_prepare(queue, &queue->root, owner.tenant, now_ns);
    return tenant ? child_prepare(queue, tenant, owner.flow, now_ns) : NULL;
}

void mask_queue_add(struct mask_account *flow, struct mask_request *request, uint64_t now_ns)
{
    request->next = flow->requests;
    flow->requests = request;
    for (struct mask_account *each = flow; each; each = each->parent) {
        if (each->waiting++ == 0)
            each->since_ns = now_ns;
    }
}

void mask_queue_charge(struct mask_account *flow, uint64_t work)
{
    for (struct mask_account *each = flow; each->parent; each = each->parent) {
        each->work += work;
        each->parent->virtual_time +=
            work / VIRTUAL_TIME_DRIFT_DIVISOR / MAX(each->parent->waiting, 1);
    }
}

static struct mask_account *child_choose(struct mask_account *parent)
{
    struct mask_account *least = parent->children;
    for (struct mask_account *each = least->next; each; each = each->next) {
        if (each->waiting && (!least->waiting || each->work <= least->work))
            least = each;
    }
    parent->virtual_time = MAX(parent->virtual_time, least->work);
    return least;
}

/* Within a flow too, the mask that has had the least work goes first. */
struct queued_mask mask_queue_next(struct mask_queue *queue)
{
    struct mask_account *flow = child_choose(child_choose(&queue->root));
    struct mask_request *least = flow->requests;
    for (struct mask_request *each = least->next; each; each = each->next) {
        if (each->query.cursor_ref.work <= least->query.cursor_ref.work)
            least = each;
    }
    return (struct queued_mask){least, flow};
}

void mask_queue_remove(struct queued_mask queued, uint64_t now_ns)
{
    struct mask_request **pointer = &queued.flow->requests;
    while (*pointer != queued.request)
        pointer = &(*pointer)->next;
    *pointer = queued.request->next;
    for (struct mask_account *each = queued.flow; each; each = each->parent) {
        if (--each->waiting == 0)
            each->since_ns = now_ns;
    }
}

static void idle_children_forget(struct mask_queue *queue, struct mask_account *parent,
                                 uint64_t now_ns)
{
    for (struct mask_account **pointer = &parent->children, *child; (child = *pointer);) {
        if (child->waiting || child->children || now_ns - child->since_ns < ACCOUNT_IDLE_NS) {
            pointer = &child->next;
            continue;
        }
        *pointer = child->next;
        child->next = queue->free_accounts;
        queue->free_accounts = child;
    }
}

struct mask_request *mask_queue_expire(struct mask_queue *queue, uint64_t before_ns,
                                       uint64_t now_ns)
{
    struct mask_request *expired = NULL;
    for (struct mask_account *tenant = queue->root.children; tenant; tenant = tenant->next) {
        for (struct mask_account *flow = tenant->children; flow; flow = flow->next) {
            for (struct mask_request *request;
                 (request = flow->requests) && flow->since_ns <= before_ns;) {
                mask_queue_remove((struct queued_mask){request, flow}, now_ns);
                request->next = expired;
                expired = request;
            }
        }
        idle_children_forget(queue, tenant, now_ns);
    }
    idle_children_forget(queue, &queue->root, now_ns);
    return expired;
}

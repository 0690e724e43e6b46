/* Threads for work that would hold up the event loop, such as parsing bodies. There is one for each
 * class of size, so a small task never waits for a large one. In a class, the API keys take turns,
 * and a key's smaller tasks go first. */
#pragma once

#include <event2/event.h>

#include "cli/base/failure.h"
#include "cli/server/budget.h"

struct task {
    void (*run)(struct task *task);  /* on a worker */
    void (*done)(struct task *task); /* on the loop, afterwards */
    struct charge *charge;           /* its owner's, which says whose it is */
    size_t work_bytes;               /* that are added to the charge while it runs */
    size_t cost;                     /* its time, counted as the bytes of a JSON tree to build */

    /* The workers' own. */
    TAILQ_ENTRY(task) link;
    struct worker *worker; /* while it waits */
    double rank_s;
};

struct workers;

/* NULL on failure. */
struct workers *workers_open(struct event_base *base, struct budget *budget,
                             struct failure *failure);
/* After every task that waits has been withdrawn. Accepts NULL. */
void workers_close(struct workers *workers);

void workers_add(struct workers *workers, struct task *task);
/* False if it has started, and `done` will then still be called. */
bool task_withdraw(struct task *task);

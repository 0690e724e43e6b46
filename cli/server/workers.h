/* Threads for work that would hold up the event loop, such as parsing bodies. There is one for each
 * class of size, so a small task never waits for a large one. In a class, the API keys take turns,
 * and a key's smaller tasks go first. */
#pragma once

#include <event2/event.h>

#include "cli/base/failure.h"
#include "cli/http/budget.h"

struct task {
    void (*run)(struct task *task);  /* runs on a worker thread */
    void (*done)(struct task *task); /* runs on the event loop afterwards */
    struct charge *charge;           /* the owner's charge, which also gives the API key */
    size_t work_bytes;               /* added to the charge while the task runs */
    size_t cost;                     /* its running time, in units of bytes of JSON tree built */

    /* Only workers.c uses the fields below. */
    TAILQ_ENTRY(task) link;
    struct worker *worker; /* set while the task waits */
    double rank_s;
};

struct workers;

/* NULL on failure. */
struct workers *workers_open(struct event_base *base, struct budget *budget,
                             struct failure *failure);
/* Every waiting task must have been withdrawn first. Accepts NULL. */
void workers_close(struct workers *workers);

void workers_add(struct workers *workers, struct task *task);
/* Removes a waiting task. False if it has already started, and `done` will then still be called. */
bool task_withdraw(struct task *task);

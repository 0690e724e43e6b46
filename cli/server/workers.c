/* Tasks wait on the event loop's side. They go to a thread and back as pointers in a socket
 * pair. */
#include "cli/server/workers.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cli/base/alloc.h"
#include "cli/base/wait.h"

#define OVERTAKEN_MAX_S 60.0 /* how long smaller tasks may overtake the largest of a class */

static const struct size_class {
    size_t max_cost;
    uint32_t depth;     /* tasks that the class's thread is given at once */
    uint32_t key_depth; /* the most of those tasks that may belong to one key */
} classes[] = {{256 << 10, 16, 8}, {16 << 20, 1, 1}, {SIZE_MAX, 1, 1}};

enum {
    CLASS_COUNT = sizeof classes / sizeof *classes,
};

struct key_use {
    uint64_t last_turn;
    uint32_t sent;
};

struct worker {
    struct workers *workers;
    const struct size_class *class;
    int loop_socket;
    int thread_socket;
    pthread_t thread;
    struct event *event; /* NULL until the thread has started */
    uint32_t sent;
    TAILQ_HEAD(, task) waiting;
    struct task *starting; /* the task that the budget is making room for */
    uint64_t turns;
    struct key_use *keys;
};

struct workers {
    struct budget *budget;
    struct event *dispatch;
    struct worker all[CLASS_COUNT];
};

/* The sockets hold far more than a class's depth, so this never waits. */
static void task_send(int socket, struct task *task)
{
    while (send(socket, (void *)&task, sizeof task, 0) < 0 && errno == EINTR)
        continue;
}

/* NULL once the other side has shut down, or with MSG_DONTWAIT if no task is there. */
static struct task *task_receive(int socket, int flags)
{
    struct task *task = NULL;
    while (recv(socket, (void *)&task, sizeof task, flags) < 0 && errno == EINTR)
        continue;
    return task;
}

static void *thread_run(void *context)
{
    const struct worker *worker = context;
    for (struct task *task; (task = task_receive(worker->thread_socket, 0));) {
        task->run(task);
        task_send(worker->thread_socket, task);
    }
    return NULL;
}

/* NULL if none can start. */
static struct task *task_choose(const struct worker *worker)
{
    if (worker->sent == worker->class->depth)
        return NULL;
    struct task *best = NULL;
    uint64_t best_turn = 0;
    for (struct task *task = TAILQ_FIRST(&worker->waiting); task; task = TAILQ_NEXT(task, link)) {
        const struct key_use *key = &worker->keys[task->charge->key];
        if (key->sent < worker->class->key_depth &&
            (!best || key->last_turn < best_turn ||
             (key->last_turn == best_turn && task->rank_s < best->rank_s))) {
            best = task;
            best_turn = key->last_turn;
        }
    }
    return best;
}

bool task_withdraw(struct task *task)
{
    struct worker *worker = task->worker;
    if (!worker)
        return false;
    TAILQ_REMOVE(&worker->waiting, task, link);
    task->worker = NULL;
    if (worker->starting == task)
        worker->starting = NULL;
    return true;
}

/* Making room may evict the task itself, which is then withdrawn. */
static void task_start(struct worker *worker, struct task *task)
{
    worker->keys[task->charge->key].last_turn = ++worker->turns;
    worker->starting = task;
    charge_set(task->charge, task->charge->bytes + task->work_bytes);
    budget_enforce(worker->workers->budget);
    if (!worker->starting)
        return;
    task_withdraw(task);
    worker->sent++;
    worker->keys[task->charge->key].sent++;
    task_send(worker->loop_socket, task);
}

static void on_dispatch(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct workers *workers = context;
    for (struct worker *worker = workers->all; worker < workers->all + CLASS_COUNT; worker++) {
        for (struct task *task; (task = task_choose(worker));)
            task_start(worker, task);
    }
}

static bool task_finish(struct worker *worker, int flags)
{
    struct task *task = task_receive(worker->loop_socket, flags);
    if (!task)
        return false;
    worker->sent--;
    worker->keys[task->charge->key].sent--;
    charge_set(task->charge, task->charge->bytes - task->work_bytes);
    task->done(task);
    return true;
}

static void on_done(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct worker *worker = context;
    while (task_finish(worker, MSG_DONTWAIT))
        budget_enforce(worker->workers->budget);
    event_active(worker->workers->dispatch, EV_TIMEOUT, 0);
}

void workers_add(struct workers *workers, struct task *task)
{
    struct worker *worker = workers->all;
    while (task->cost > worker->class->max_cost)
        worker++;
    size_t scale = worker->class->max_cost;
    scale = scale == SIZE_MAX ? workers->budget->limit : scale;
    task->rank_s = clock_now_s() + OVERTAKEN_MAX_S * (double)task->cost / (double)scale;
    task->worker = worker;
    TAILQ_INSERT_TAIL(&worker->waiting, task, link);
    event_active(workers->dispatch, EV_TIMEOUT, 0);
}

static bool worker_start(struct worker *worker, struct event_base *base, struct failure *failure)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
        return fail_errno(failure, errno, "cannot start the server");
    worker->loop_socket = sockets[0];
    worker->thread_socket = sockets[1];
    int status = pthread_create(&worker->thread, NULL, thread_run, worker);
    if (status != 0) {
        close(sockets[0]);
        close(sockets[1]);
        return fail_errno(failure, status, "cannot start the server");
    }
    TAILQ_INIT(&worker->waiting);
    worker->keys = alloc_zeroed(worker->workers->budget->key_count, sizeof *worker->keys);
    worker->event =
        alloc_check(event_new(base, worker->loop_socket, EV_READ | EV_PERSIST, on_done, worker));
    event_add(worker->event, NULL);
    return true;
}

struct workers *workers_open(struct event_base *base, struct budget *budget,
                             struct failure *failure)
{
    struct workers *workers = alloc_zeroed(1, sizeof *workers);
    workers->budget = budget;
    workers->dispatch = alloc_check(event_new(base, -1, 0, on_dispatch, workers));
    for (size_t i = 0; i < CLASS_COUNT; i++) {
        workers->all[i] = (struct worker){.workers = workers, .class = &classes[i]};
        if (!worker_start(&workers->all[i], base, failure)) {
            workers_close(workers);
            return NULL;
        }
    }
    return workers;
}

void workers_close(struct workers *workers)
{
    if (!workers)
        return;
    for (size_t i = 0; i < CLASS_COUNT && workers->all[i].event; i++) {
        struct worker *worker = &workers->all[i];
        shutdown(worker->loop_socket, SHUT_WR);
        while (worker->sent > 0 && task_finish(worker, 0))
            continue;
        pthread_join(worker->thread, NULL);
        event_free(worker->event);
        close(worker->loop_socket);
        close(worker->thread_socket);
        free(worker->keys);
    }
    event_free(workers->dispatch);
    free(workers);
}

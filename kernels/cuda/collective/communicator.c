/* The communicator is non-blocking, so NCCL works on threads of its own while the caller waits
 * here. A watchdog thread does the abort, because the stream fills up behind a stuck kernel, and
 * the caller may then block in any launch. */
#include "kernels/cuda/collective/communicator.h"

#include <sched.h>

#include "runtime/clock.h"
#include "runtime/thread.h"

#define SPIN_NS NS_PER_MS /* longer than a launch takes, and far shorter than connecting */

static bool is_lost(const struct communicator *c, uint64_t deadline_ns)
{
    return c->collective->await_loss(c->collective->context, deadline_ns);
}

static void *watchdog_run(void *argument)
{
    struct communicator *c = argument;
    is_lost(c, CLOCK_NEVER);
    pthread_mutex_lock(&c->lock);
    struct nccl_comm *comm = c->comm;
    c->comm = NULL;
    pthread_mutex_unlock(&c->lock);
    cuCtxSetCurrent(c->context->primary);
    c->nccl.CommAbort(comm);
    return NULL;
}

static void fault_report(const struct communicator *c, int status)
{
    const char *detail = c->nccl.GetLastError(NULL);
    struct error error;
    error_format(&error, TROUPE_DEVICE, NULL, "NCCL failed: %s",
                 detail && *detail ? detail : c->nccl.GetErrorString(status));
    c->collective->fail(c->collective->context, &error);
}

/* If this returns true, the caller holds the lock. */
static bool comm_lock(struct communicator *c)
{
    if (!c->is_open || is_lost(c, 0))
        return false;
    pthread_mutex_lock(&c->lock);
    if (c->comm)
        return true;
    pthread_mutex_unlock(&c->lock);
    return false;
}

/* Releases the lock, and waits for the call that returned `status` to end. */
static void comm_unlock_and_wait(struct communicator *c, int status)
{
    pthread_mutex_unlock(&c->lock);
    for (uint64_t start_ns = clock_now_ns(); status == NCCL_IN_PROGRESS;) {
        uint64_t now_ns = clock_now_ns();
        if (now_ns - start_ns < SPIN_NS)
            sched_yield();
        else
            is_lost(c, now_ns + SPIN_NS);
        if (!comm_lock(c))
            return;
        c->nccl.CommGetAsyncError(c->comm, &status);
        pthread_mutex_unlock(&c->lock);
    }
    if (status != NCCL_SUCCESS)
        fault_report(c, status);
}

void communicator_watch(struct communicator *c)
{
    if (!comm_lock(c))
        return;
    int status = NCCL_SUCCESS;
    c->nccl.CommGetAsyncError(c->comm, &status);
    comm_unlock_and_wait(c, status);
}

/* Rank 0 makes NCCL's unique id, and an all-reduce through the host broadcasts it. */
static bool id_share(const struct communicator *c, struct nccl_id *id)
{
    *id = (struct nccl_id){0};
    int status = c->collective->rank == 0 ? c->nccl.GetUniqueId(id) : NCCL_SUCCESS;
    if (status != NCCL_SUCCESS) {
        fault_report(c, status);
        return false;
    }
    float values[sizeof id->bytes];
    for (size_t i = 0; i < sizeof id->bytes; i++)
        values[i] = id->bytes[i];
    if (!c->collective->all_reduce(c->collective->context, values, sizeof id->bytes))
        return false;
    for (size_t i = 0; i < sizeof id->bytes; i++)
        id->bytes[i] = (unsigned char)values[i];
    return true;
}

static bool watchdog_start(struct communicator *c, struct error *error)
{
    pthread_mutex_init(&c->lock, NULL);
    c->is_open = thread_start(&c->watchdog, "troupe-watchdog", watchdog_run, c, error);
    if (!c->is_open)
        pthread_mutex_destroy(&c->lock);
    return c->is_open;
}

void communicator_open(struct communicator *c)
{
    const struct collective *collective = c->collective;
    struct error error;
    if (!nccl_load(&c->nccl, &error) || !watchdog_start(c, &error)) {
        collective->fail(collective->context, &error);
        return;
    }
    struct nccl_id id;
    if (!id_share(c, &id))
        return;
    /* The watchdog aborts only once, so no communicator may be created after the group is lost. */
    pthread_mutex_lock(&c->lock);
    comm_unlock_and_wait(c, is_lost(c, 0) ? NCCL_SUCCESS
                                          : c->nccl.CommInitRankConfig(
                                                &c->comm, (int)collective->ranks, id,
                                                (int)collective->rank, &NCCL_NONBLOCKING_CONFIG));
}

void communicator_close(struct communicator *c)
{
    if (!c->is_open)
        return;
    pthread_join(c->watchdog, NULL);
    pthread_mutex_destroy(&c->lock);
    c->is_open = false;
}

void communicator_all_gather(struct communicator *c, float *parts, size_t count)
{
    if (comm_lock(c))
        comm_unlock_and_wait(c,
                             c->nccl.AllGather(parts + c->collective->rank * count, parts, count,
                                               NCCL_FLOAT32, c->comm, c->context->stream.handle));
}

/* If a call between GroupStart and GroupEnd fails, GroupEnd fails too. */
void communicator_all_to_all(struct communicator *c, const float *parts, float *received,
                             size_t count)
{
    if (!comm_lock(c))
        return;
    cudaStream_t stream = c->context->stream.handle;
    c->nccl.GroupStart();
    for (uint32_t peer = 0; peer < c->collective->ranks; peer++) {
        c->nccl.Send(parts + peer * count, count, NCCL_FLOAT32, (int)peer, c->comm, stream);
        c->nccl.Recv(received + peer * count, count, NCCL_FLOAT32, (int)peer, c->comm, stream);
    }
    comm_unlock_and_wait(c, c->nccl.GroupEnd());
}

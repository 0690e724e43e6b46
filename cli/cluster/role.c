/* Turns the shared command line into one rank's own settings. */
#include "cli/cluster/role.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "cli/base/alloc.h"
#include "cli/base/console.h"
#include "cli/cluster/rendezvous.h"
#include "cli/cluster/replicas.h"
#include "cli/commands/commands.h"

/* `list` has a device for each rank on this host, in order. */
static char *device_pick(const struct launch *launch, const char *list, struct failure *failure)
{
    uint32_t count = 1;
    const char *own = list;
    for (const char *at = list; (at = strchr(at, ',')); at++) {
        if (count++ == launch->local_rank)
            own = at + 1;
    }
    if (launch->local_size ? count == launch->local_size : count > launch->local_rank)
        return alloc_format("%.*s", (int)strcspn(own, ","), own);
    (void)fail_usage(failure,
                     "--devices lists %u, but %s started %u on this host. List one for each, or "
                     "give cpu, or leave it out",
                     count, launch->launcher->name,
                     MAX(launch->local_size, launch->local_rank + 1));
    return NULL;
}

static char *device_choose(const struct launch *launch, const char *list, struct failure *failure)
{
    if (list)
        return strcmp(list, "cpu") == 0 ? alloc_format("cpu") : device_pick(launch, list, failure);
    uint32_t gpus;
    troupe_error *error;
    if (troupe_gpu_count(&gpus, &error) != TROUPE_OK) {
        fail_with(failure, error);
        return NULL;
    }
    /* With --gpus-per-task, Slurm shows each task its own GPU alone. */
    bool is_assigned = gpus == 1 && launch_variable("SLURM_STEP_GPUS");
    return gpus ? alloc_format("%u", is_assigned ? 0 : launch->local_rank) : alloc_format("cpu");
}

/* Divides the host's CPUs among its ranks. CPUs that a launcher has bound this process to are not
 * divided again. */
static uint32_t threads_share(const struct launch *launch)
{
    uint32_t own = troupe_cpu_count();
    uint32_t online = (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
    cpu_set_t allowed;
    bool is_bound = launch->launcher->may_bind &&
                    sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
                    (uint32_t)CPU_COUNT(&allowed) < online;
    uint32_t share = (is_bound ? online : own) / MAX(launch->local_size, 1);
    return MAX(MIN(share, own), 1);
}

static bool leader_run(struct settings *settings, const struct launch *launch, const char *address,
                       struct failure *failure)
{
    console_log(TROUPE_LOG_INFO, "leading the %u ranks that %s started (%s)", launch->size,
                launch->launcher->name, launch->launcher->size);
    settings->options.listen = address;
    return settings->command->run(settings, failure);
}

static bool worker_run(struct settings *settings, const struct launch *launch, const char *address,
                       struct failure *failure)
{
    if (!settings->verbose)
        console_set_level(TROUPE_LOG_ERROR);
    /* srun sends its input to every task, and one that never read it would hold up the rest. */
    freopen("/dev/null", "r", stdin);
    settings->options.rank = launch->rank;
    settings->options.leader = address;
    settings->options.listen = NULL;
    return command_worker.run(settings, failure) ||
           (failure->message[0] && fail_wrap(failure, "rank %u", launch->rank));
}

static bool rank_run(struct settings settings, const struct launch *launch, struct failure *failure)
{
    troupe_options *options = &settings.options;
    char source[128];
    snprintf(source, sizeof source, "%s started %u ranks (%s)", launch->launcher->name,
             launch->size, launch->launcher->size);
    if (!ranks_divide(options, launch->size, source,
                      ", or give --no-launcher to run each process by itself", failure))
        return false;
    SCOPED char *device = device_choose(launch, options->devices, failure);
    SCOPED char *address = device ? rendezvous_address(launch, options->listen, failure) : NULL;
    if (!address)
        return false;
    options->devices = device;
    options->threads = options->threads ? options->threads : threads_share(launch);
    console_log(TROUPE_LOG_DEBUG, "rank %u takes --devices %s --threads %u, and meets at %s",
                launch->rank, device, options->threads, address);
    return (launch->rank ? worker_run : leader_run)(&settings, launch, address, failure);
}

bool role_run(const struct settings *settings, struct failure *failure)
{
    struct launch launch = {.size = 1};
    bool uses_launcher = (settings->command->groups & GROUP_LAUNCH) && !settings->no_launcher;
    if (uses_launcher && !launch_read(&launch, failure))
        return false;
    return launch.size > 1 ? rank_run(*settings, &launch, failure)
                           : settings->command->run(settings, failure);
}

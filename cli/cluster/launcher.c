/* Distinguishes a real launch from leftover environment variables, and reads its rank and size. */
#include "cli/cluster/launcher.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TORCHRUN                                                                          \
    .name = "torchrun", .rank = "RANK", .size = "WORLD_SIZE", .local_rank = "LOCAL_RANK", \
    .local_size = "LOCAL_WORLD_SIZE", .job = {"MASTER_PORT"}
#define PMI                                                                                     \
    .name = "mpiexec", .rank = "PMI_RANK", .size = "PMI_SIZE", .local_rank = "MPI_LOCALRANKID", \
    .local_size = "MPI_LOCALNRANKS", .nodes = "SLURM_JOB_NODELIST", .job = {"SLURM_JOB_ID"},    \
    .may_bind = true

/* Innermost first: srun may have started torchrun, or the daemons of an mpirun. */
static const struct launcher launchers[] = {
    {TORCHRUN, .marker = "LOCAL_RANK"},
    {TORCHRUN, .marker = "MASTER_ADDR"},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     .local_rank = "OMPI_COMM_WORLD_LOCAL_RANK", .local_size = "OMPI_COMM_WORLD_LOCAL_SIZE",
     .nodes = "SLURM_JOB_NODELIST", .job = {"PMIX_NAMESPACE"}, .may_bind = true},
    {PMI, .marker = "MPI_LOCALRANKID"},
    /* SLURM_NTASKS would not do: sbatch and salloc set it for their single process too. */
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", .local_rank = "SLURM_LOCALID",
     .nodes = "SLURM_STEP_NODELIST", .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"}, .may_bind = true},
    {PMI}, /* last, as srun sets these too */
    {0},
};

const char *launch_variable(const char *name)
{
    const char *value = name ? getenv(name) : NULL;
    return value && *value ? value : NULL;
}

static bool is_srun(const struct launcher *launcher)
{
    return strcmp(launcher->name, "srun") == 0;
}

/* 0 if it is unset. */
static unsigned long number_of(const char *name)
{
    const char *value = launch_variable(name);
    return value ? strtoul(value, NULL, 10) : 0;
}

/* Detects a command typed into `srun -n 4 --pty bash`, where only one of the four tasks runs it.
 * The tasks of a nested srun inherit SLURM_PTY_PORT, but have no terminal. */
static bool is_typed_under_srun(void)
{
    if (!launch_variable("SLURM_PTY_PORT") || number_of("SLURM_TASK_PID") == (unsigned)getpid())
        return false;
    int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC);
    return terminal >= 0 && close(terminal) == 0;
}

static const struct launcher *launcher_find(void)
{
    for (const struct launcher *launcher = launchers; launcher->name; launcher++) {
        if (launch_variable(launcher->rank) && launch_variable(launcher->size) &&
            (!launcher->marker || launch_variable(launcher->marker)))
            return is_srun(launcher) && is_typed_under_srun() ? NULL : launcher;
    }
    return NULL;
}

/* Leaves `number` alone if the variable is unset. */
static bool number_read(const char *name, uint32_t min, uint32_t max, uint32_t *number,
                        struct failure *failure)
{
    const char *value = launch_variable(name);
    if (!value)
        return true;
    unsigned long found = number_of(name);
    if (value[strspn(value, "0123456789")] || found < min || found > max)
        return fail_usage(failure,
                          "%s is \"%s\", but must be a number from %u to %u. If no launcher set "
                          "it, unset it or give --no-launcher",
                          name, value, min, max);
    *number = (uint32_t)found;
    return true;
}

/* From a list such as "2(x3),1": two tasks on each of three nodes, and one on the fourth. */
static uint32_t srun_local_size(void)
{
    const char *list = launch_variable("SLURM_STEP_TASKS_PER_NODE");
    unsigned long node = number_of("SLURM_NODEID");
    while (list) {
        char *rest;
        unsigned long tasks = strtoul(list, &rest, 10);
        unsigned long nodes = strncmp(rest, "(x", 2) == 0 ? strtoul(rest + 2, NULL, 10) : 1;
        if (node < nodes)
            return (uint32_t)tasks;
        node -= nodes;
        const char *comma = strchr(rest, ',');
        list = comma ? comma + 1 : NULL;
    }
    return 0;
}

bool launch_read(struct launch *launch, struct failure *failure)
{
    const struct launcher *launcher = launcher_find();
    *launch = (struct launch){launcher, .size = 1};
    if (!launcher)
        return true;
    if (is_srun(launcher))
        launch->local_size = srun_local_size();
    return number_read(launcher->size, 1, INT32_MAX, &launch->size, failure) &&
           number_read(launcher->rank, 0, launch->size - 1, &launch->rank, failure) &&
           number_read(launcher->local_size, 1, launch->size, &launch->local_size, failure) &&
           number_read(launcher->local_rank, 0,
                       (launch->local_size ? launch->local_size : launch->size) - 1,
                       &launch->local_rank, failure);
}

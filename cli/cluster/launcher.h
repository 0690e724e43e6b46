/* What mpirun, srun or torchrun has told this process, through its environment. */
#pragma once

#include "cli/base/failure.h"

struct launcher {
    const char *name;
    /* The names of its variables. It counts only if the first three are all set. */
    const char *rank;
    const char *size;
    const char *proof;
    const char *local_rank;
    const char *local_size;
    const char *nodes;  /* a Slurm node list that starts with rank 0's host */
    const char *job[2]; /* the same for every rank, and unlike other jobs' */
    bool may_bind;      /* each process to some of the host's CPUs */
};

struct launch {
    const struct launcher *launcher;
    uint32_t rank;
    uint32_t size; /* 1 without a launcher */
    uint32_t local_rank;
    uint32_t local_size; /* 0 if it is not known */
};

bool launch_read(struct launch *launch, struct failure *failure);

/* NULL if it is unset or empty, or `name` is NULL. */
const char *launch_variable(const char *name);

/* What mpirun, srun or torchrun has told this process, through its environment. */
#pragma once

#include "cli/base/failure.h"

struct launcher {
    const char *name;
    /* The names of its variables. A launch needs `rank`, `size` and any `marker` to be set. */
    const char *rank;
    const char *size;
    const char *marker;
    const char *local_rank;
    const char *local_size;
    const char *nodes;  /* a Slurm node list that starts with rank 0's host */
    const char *job[2]; /* variables that are equal on every rank, and differ between jobs */
    bool may_bind;      /* it may bind each process to some of the host's CPUs */
};

struct launch {
    const struct launcher *launcher;
    uint32_t rank;
    uint32_t size; /* 1 without a launcher */
    uint32_t local_rank;
    uint32_t local_size; /* 0 if it is not known */
};

bool launch_read(struct launch *launch, struct failure *failure);

/* The variable's value. NULL if it is unset or empty, or if `name` is NULL. */
const char *launch_variable(const char *name);

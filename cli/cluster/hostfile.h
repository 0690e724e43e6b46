/* A hostfile, as Open MPI and DeepSpeed write them: a line of `HOST slots=N` for each host. */
#pragma once

#include "cli/base/failure.h"

enum {
    HOSTFILE_MAX_SLOTS = 64, /* the most ranks that a group may have */
};

struct host {
    char name[256];
    uint32_t slots;
};

struct hostfile {
    struct host hosts[HOSTFILE_MAX_SLOTS]; /* distinct, in the file's order */
    uint32_t host_count;
    uint32_t slots;
};

/* Any failure is a usage error. */
bool hostfile_read(struct hostfile *hostfile, const char *path, struct failure *failure);

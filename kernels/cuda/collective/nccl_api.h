/* The part of NCCL's interface that Troupe calls. It is spelt out here and loaded when a group
 * forms, so that neither a build nor a lone GPU needs NCCL. */
#pragma once

#include <cuda_runtime_api.h>

#include "runtime/error.h"

#define NCCL_FILE "libnccl.so.2"

enum {
    NCCL_SUCCESS = 0,
    NCCL_IN_PROGRESS = 7,
    NCCL_FLOAT32 = 7,
    NCCL_LEAST_VERSION = 21800, /* 10000 * major + 100 * minor + patch */
};

struct nccl_id {
    unsigned char bytes[128];
};

/* NCCL reads as much of its settings as `size` says, and takes defaults for the rest. */
struct nccl_config {
    size_t size;
    unsigned magic;
    unsigned version;
    int is_blocking;
} __attribute__((packed));

#define NCCL_NONBLOCKING_CONFIG \
    ((struct nccl_config){sizeof(struct nccl_config), 0xCAFEBEEF, 21400, false})

struct nccl_comm;

struct nccl_api {
    int (*GetUniqueId)(struct nccl_id *id);
    int (*CommInitRankConfig)(struct nccl_comm **comm, int ranks, struct nccl_id id, int rank,
                              struct nccl_config *config);
    int (*CommGetAsyncError)(struct nccl_comm *comm, int *status);
    int (*CommAbort)(struct nccl_comm *comm);
    int (*AllGather)(const void *own, void *all, size_t count, int type, struct nccl_comm *comm,
                     cudaStream_t stream);
    int (*Send)(const void *values, size_t count, int type, int peer, struct nccl_comm *comm,
                cudaStream_t stream);
    int (*Recv)(void *values, size_t count, int type, int peer, struct nccl_comm *comm,
                cudaStream_t stream);
    int (*GroupStart)(void);
    int (*GroupEnd)(void);
    const char *(*GetErrorString)(int status);
    const char *(*GetLastError)(struct nccl_comm *comm);
};

/* Both fail with TROUPE_NOT_FOUND if NCCL is missing or too old. Neither unloads it. */
bool nccl_version(int *version, struct error *error);
/* Call this only in a rank's own process, because it makes NCCL's symbols global. */
bool nccl_load(struct nccl_api *api, struct error *error);

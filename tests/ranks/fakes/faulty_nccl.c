/* For LD_PRELOAD: spoils the all-gather of a real NCCL. */
#include <dlfcn.h>

#include "include/troupe.h"
#include "tests/ranks/fakes/fault.h"

enum {
    SYSTEM_ERROR = 2,
};

typedef int gather_fn(const void *part, void *parts, size_t count, int type, void *comm,
                      void *stream);

TROUPE_API gather_fn ncclAllGather;

int ncclAllGather(const void *part, void *parts, size_t count, int type, void *comm, void *stream)
{
    fault_strike();
    if (fault_is("error"))
        return SYSTEM_ERROR;
    gather_fn *gather = (gather_fn *)dlsym(dlopen("libnccl.so.2", RTLD_NOW), "ncclAllGather");
    return gather(part, parts, fault_is("damage") ? count / 2 : count, type, comm, stream);
}

/* Finds NCCL's functions. */
#include "kernels/cuda/collective/nccl_api.h"

#include <dlfcn.h>

#include "runtime/integer.h"

#define REMEDY "Install NCCL 2.18 or later, and put it on LD_LIBRARY_PATH"

bool nccl_version(int *version, struct error *error)
{
    void *library = dlopen(NCCL_FILE, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_set(error, TROUPE_NOT_FOUND, "NCCL did not load (%s). " REMEDY, dlerror());
    int (*get_version)(int *) = (int (*)(int *))dlsym(library, "ncclGetVersion");
    return (get_version && get_version(version) == NCCL_SUCCESS &&
            *version >= NCCL_LEAST_VERSION) ||
           error_set(error, TROUPE_NOT_FOUND, NCCL_FILE " is too old. " REMEDY);
}

/* Functions are looked up by their global names, so that LD_PRELOAD can interpose a profiler. */
bool nccl_load(struct nccl_api *api, struct error *error)
{
#define FUNCTION(name)                    \
    {                                     \
        "nccl" #name, (void **)&api->name \
    }
    const struct {
        const char *name;
        void **address;
    } functions[] = {
        FUNCTION(GetUniqueId),    FUNCTION(CommInitRankConfig), FUNCTION(CommGetAsyncError),
        FUNCTION(CommAbort),      FUNCTION(AllGather),          FUNCTION(Send),
        FUNCTION(Recv),           FUNCTION(GroupStart),         FUNCTION(GroupEnd),
        FUNCTION(GetErrorString), FUNCTION(GetLastError),
    };
#undef FUNCTION
    int version;
    if (!nccl_version(&version, error))
        return false;
    dlopen(NCCL_FILE, RTLD_NOW | RTLD_GLOBAL);
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        *functions[i].address = dlsym(RTLD_DEFAULT, functions[i].name);
        if (!*functions[i].address)
            return error_set(error, TROUPE_NOT_FOUND, NCCL_FILE " lacks %s. " REMEDY,
                             functions[i].name);
    }
    return true;
}

/* Reads /proc, malloc's own figures and the NVIDIA driver's. */
#include "tests/host/resources.h"

#include <dirent.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "tests/host/host.h"

/* A sanitizer holds on to what is freed, and looks for leaks by itself. */
#ifdef __SANITIZE_ADDRESS__
static const bool sees_memory = false;
#else
static const bool sees_memory = true;
#endif

static uint64_t entry_count(const char *path)
{
    DIR *folder = opendir(path);
    REQUIRE(folder);
    uint64_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static uint64_t mapped_bytes(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    REQUIRE(maps);
    uint64_t bytes = 0;
    for (char line[8192], *dash; fgets(line, sizeof line, maps);) {
        uint64_t start = strtoull(line, &dash, 16);
        if (!strstr(line, "[heap]"))
            bytes += strtoull(dash + 1, NULL, 16) - start;
    }
    fclose(maps);
    return bytes;
}

static uint64_t gpu_bytes(void)
{
    static void *context;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    REQUIRE(driver);
    int (*init)(unsigned) = (int (*)(unsigned))dlsym(driver, "cuInit");
    int (*retain)(void **, int) = (int (*)(void **, int))dlsym(driver, "cuDevicePrimaryCtxRetain");
    int (*enter)(void *) = (int (*)(void *))dlsym(driver, "cuCtxSetCurrent");
    int (*ask)(size_t *, size_t *) = (int (*)(size_t *, size_t *))dlsym(driver, "cuMemGetInfo_v2");
    REQUIRE(context || (init(0) == 0 && retain(&context, 0) == 0));
    size_t free_bytes;
    size_t total_bytes;
    REQUIRE(enter(context) == 0 && ask(&free_bytes, &total_bytes) == 0);
    return total_bytes - free_bytes;
}

struct resources resources_count(bool on_gpu)
{
    struct resources resources = {.counts[RESOURCE_GPU_BYTES] = on_gpu ? gpu_bytes() : 0};
    resources.counts[RESOURCE_THREADS] = entry_count("/proc/self/task");
    resources.counts[RESOURCE_DESCRIPTORS] = entry_count("/proc/self/fd");
    resources.counts[RESOURCE_CHILDREN] = waitpid(-1, NULL, WNOHANG) >= 0;
    if (sees_memory) {
        struct mallinfo2 heap = mallinfo2();
        resources.counts[RESOURCE_HEAP_BYTES] = heap.uordblks + heap.hblkhd;
        resources.counts[RESOURCE_MAPPED_BYTES] = mapped_bytes();
    }
    return resources;
}

void resources_require_within(struct resources later, struct resources earlier, enum resource end)
{
    static const char *const names[] = {"threads",    "descriptors",  "children",
                                        "heap bytes", "mapped bytes", "GPU bytes"};
    bool has_grown = false;
    for (enum resource i = 0; i < end; i++) {
        if (later.counts[i] <= earlier.counts[i])
            continue;
        fprintf(stderr, "%s went from %" PRIu64 " to %" PRIu64 "\n", names[i], earlier.counts[i],
                later.counts[i]);
        has_grown = true;
    }
    REQUIRE(!has_grown);
}

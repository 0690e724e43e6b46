/* Counts CPUs and GPUs, and looks for what Troupe loads at run time. */
#include "engine/check/machine.h"

#define PCRE2_CODE_UNIT_WIDTH 8

#include <dlfcn.h>
#include <jansson.h>
#include <pcre2.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>
#include <xxhash.h>

#include "actors/remote/rank_process.h"
#include "build_id.h"
#include "kernels/backend.h"
#include "kernels/cuda/module.h"
#include "runtime/allocator.h"
#include "runtime/byte_size.h"
#include "runtime/host_buffer.h"
#include "runtime/installed_file.h"

uint32_t troupe_cpu_count(void)
{
    return backend_cpu_count();
}

/* Only a GPU that does not exist is the fault of the "devices" field. */
static bool gpus_count(uint32_t *count, struct error *error)
{
    for (*count = 0;; ++*count) {
        char name[16];
        snprintf(name, sizeof name, "%u", *count);
        if (!backend_find(&(struct backend){0}, name, error))
            return error->field != NULL;
    }
}

troupe_status troupe_gpu_count(uint32_t *count, troupe_error **error)
{
    if (!count)
        return outcome_report_null("count", error);
    struct error cause;
    return outcome_report(gpus_count(count, &cause), &cause, &allocator_system, error);
}

void check_build(struct check *check)
{
    char pcre2[32] = "";
    pcre2_config(PCRE2_CONFIG_VERSION, pcre2);
    unsigned xxhash = XXH_versionNumber();
    report_ok(check->report, "build",
              "Troupe " TROUPE_VERSION "+" TROUPE_BUILD_ID
              ", with jansson %s, libsodium %s, PCRE2 %.*s, utf8proc %s and xxHash %u.%u.%u",
              jansson_version_str(), sodium_version_string(), (int)strcspn(pcre2, " "), pcre2,
              utf8proc_version(), xxhash / 10000, xxhash / 100 % 100, xxhash % 100);
}

/* As 1000 * major + 10 * minor, or 0. Like the back end, it never unloads the driver. */
static int driver_cuda_version(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    int (*get_version)(int *) = driver ? (int (*)(int *))dlsym(driver, "cuDriverGetVersion") : NULL;
    int version = 0;
    return get_version && get_version(&version) == 0 ? version : 0;
}

/* These are at worst warnings: if a rank needs the GPU, the check of devices has failed. */
static void cuda_check(struct report *report)
{
    int version = driver_cuda_version();
    char driver[64] = "there is no NVIDIA driver";
    if (version)
        snprintf(driver, sizeof driver, "the NVIDIA driver supports CUDA %d.%d", version / 1000,
                 version % 1000 / 10);
    struct error error;
    uint32_t gpus;
    bool is_usable = gpus_count(&gpus, &error);
    if (!is_usable)
        report_warn(report, "driver", "%s, and %s", driver, error.message);
    else if (version)
        report_ok(report, "driver", "%s, and shows %u GPU%s", driver, gpus, plural(gpus));
    else
        report_ok(report, "driver", "%s, and no GPU", driver);

    struct path path;
    if (installed_file_find(&path, CUDA_MODULE_FILE, "To use a GPU, build with nvcc on PATH",
                            &error))
        report_ok(report, "CUDA module", "%s", path.text);
    else if (is_usable)
        report_ok(report, "CUDA module", "absent, and not needed without a GPU");
    else
        report_warn(report, "CUDA module", "%s", error.message);
}

/* Only a machine with a GPU that works has a use for it. */
static void nccl_check(const struct check *check)
{
    struct backend backend;
    struct error error;
    int version;
    if (!backend_find(&backend, "0", &error))
        return;
    if (backend_nccl_version(&backend, &version, &error))
        report_ok(check->report, "NCCL", "%d.%d.%d", version / 10000, version / 100 % 100,
                  version % 100);
    else if (check->placement.ranks > 1 && !check->on_cpu)
        report_warn(check->report, "NCCL", "%s", error.message);
    else
        report_ok(check->report, "NCCL", "absent, and needed only for several GPUs");
}

static bool rank_process_check(struct path *path, struct error *error)
{
    return rank_process_find(path, error) &&
           (access(path->text, X_OK) == 0 ||
            error_set(error, TROUPE_SYSTEM, "%s cannot be run. Make it executable", path->text));
}

void check_installed_files(struct check *check)
{
    cuda_check(check->report);
    nccl_check(check);
    struct path path;
    struct error error;
    if (rank_process_check(&path, &error))
        report_ok(check->report, "helper", "%s", path.text);
    else if (check->placement.is_linked)
        report_fail(check->report, "helper", &error);
    else
        report_warn(check->report, "helper", "%s, to use several ranks or --isolate",
                    error.message);
}

void check_shared_memory(struct check *check)
{
    uint64_t free_bytes;
    struct error shortage;
    if (placement_check_shared_memory(&check->placement, &free_bytes, &shortage))
        report_ok(check->report, "shared memory", "%s free, which is enough",
                  byte_size(free_bytes).text);
    else
        report_warn(check->report, "shared memory", "%s", shortage.message);
}

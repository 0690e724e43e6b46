/* Chooses a device, and loads the CUDA module if it is a GPU.
 * Neither the driver nor the module is ever unloaded: both leave threads and exit handlers. */
#include "kernels/backend.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/machine.h"
#include "kernels/cuda/module.h"
#include "runtime/installed_file.h"

/* The CUDA driver's status codes, repeated here because this file builds without CUDA. */
enum {
    DRIVER_SUCCESS = 0,
    DRIVER_NOT_INITIALIZED = 3,
    DRIVER_NO_DEVICE = 100,
};

enum {
    ORDINAL_MAX_DIGITS = 4,
};

static bool devices_parse(const char *devices, int *ordinal, struct error *error)
{
    if (strcmp(devices, "cpu") == 0) {
        *ordinal = DEVICE_CPU;
        return true;
    }
    size_t digits = strspn(devices, "0123456789");
    if (digits == 0 || digits > ORDINAL_MAX_DIGITS || devices[digits] != '\0')
        return error_invalid(error, "devices",
                             "a device is \"%s\", but must be \"cpu\" or a GPU's number, such as 0",
                             devices);
    *ordinal = (int)strtol(devices, NULL, 10);
    return true;
}

static bool gpu_has_device_node(void)
{
    glob_t nodes;
    if (glob("/dev/nvidia[0-9]*", GLOB_NOSORT, NULL, &nodes) != 0)
        return false;
    globfree(&nodes);
    return true;
}

static bool driver_count_gpus(int *count, struct error *error)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!driver)
        return error_set(error, TROUPE_DEVICE,
                         "the NVIDIA driver's library did not load (%s). Install the driver",
                         dlerror());
    int (*init)(unsigned) = (int (*)(unsigned))dlsym(driver, "cuInit");
    int (*get_count)(int *) = (int (*)(int *))dlsym(driver, "cuDeviceGetCount");
    if (!init || !get_count)
        return error_set(error, TROUPE_DEVICE,
                         "libcuda.so.1 is not the NVIDIA driver's. Install the driver");
    int status = init(0);
    if (status == DRIVER_SUCCESS)
        status = get_count(count);
    if (status == DRIVER_SUCCESS || status == DRIVER_NO_DEVICE)
        return true;
    if (status == DRIVER_NOT_INITIALIZED)
        return error_set(error, TROUPE_DEVICE,
                         "the NVIDIA driver did not start (CUDA error %d), as happens in a child "
                         "whose parent has used it. Fork first, or see what nvidia-smi says",
                         status);
    return error_set(error, TROUPE_DEVICE,
                     "the NVIDIA driver did not start (CUDA error %d). See what nvidia-smi says",
                     status);
}

static bool gpus_are_hidden(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && (visible[0] == '\0' || visible[0] == '-');
}

/* Reports a machine with no GPU and no working driver. On entry, `error` holds the driver's
 * failure. */
static bool gpu_absent(int ordinal, struct error *error)
{
    struct error cause = *error;
    error_format(error, TROUPE_NOT_FOUND, "devices",
                 "there is no GPU %d: this machine shows none, and %s, or use --devices cpu",
                 ordinal, cause.message);
    return false;
}

static bool gpu_check_ordinal(int ordinal, int count, struct error *error)
{
    if (ordinal < count)
        return true;
    const char *hint = getenv("CUDA_VISIBLE_DEVICES") ? " under CUDA_VISIBLE_DEVICES" : "";
    if (count == 0)
        error_format(error, TROUPE_NOT_FOUND, "devices",
                     "there is no GPU %d: this machine shows none%s. Use --devices cpu", ordinal,
                     hint);
    else
        error_format(error, TROUPE_NOT_FOUND, "devices",
                     "there is no GPU %d: this machine shows %d%s, numbered from 0. Name one that "
                     "it has, or use --devices cpu",
                     ordinal, count, hint);
    return false;
}

static bool module_load(struct backend *backend, struct error *error)
{
    struct path path;
    if (!installed_file_find(&path, CUDA_MODULE_FILE,
                             "Build Troupe with the CUDA toolkit's nvcc on PATH", error))
        return false;
    void *library = dlopen(path.text, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_set(error, TROUPE_DEVICE,
                         "the CUDA module did not load (%s). Install that library, which for "
                         "cuBLASLt is in the CUDA toolkit, and put it on LD_LIBRARY_PATH",
                         dlerror());
    const struct cuda_module *module = dlsym(library, CUDA_MODULE_SYMBOL);
    if (!module || strcmp(module->interface, TROUPE_INTERFACE) != 0)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "%s is from another build of Troupe (%s, not " TROUPE_INTERFACE
                         "). Install both from one build",
                         path.text, module ? module->interface : "unknown");
    backend->module = module;
    backend->ops = module->ops;
    return module->driver_check(error);
}

static bool gpu_unusable(int ordinal, struct error *error)
{
    struct error cause = *error;
    return error_set(error, cause.status, "GPU %d cannot be used: %s, or use --devices cpu",
                     ordinal, cause.message);
}

bool backend_find(struct backend *backend, const char *devices, struct error *error)
{
    *backend = (struct backend){.ops = &cpu_device_ops, .ordinal = DEVICE_CPU};
    int ordinal = 0;
    if (devices && !devices_parse(devices, &ordinal, error))
        return false;
    if (ordinal == DEVICE_CPU)
        return true;

    int count = 0;
    if (!gpus_are_hidden() && !driver_count_gpus(&count, error)) {
        if (gpu_has_device_node())
            return gpu_unusable(ordinal, error);
        /* Without a GPU, the driver matters only to someone who asked for one. */
        return !devices || gpu_absent(ordinal, error);
    }
    if (count == 0 && !devices)
        return true;
    if (!gpu_check_ordinal(ordinal, count, error))
        return false;
    backend->ordinal = ordinal;
    return module_load(backend, error) || gpu_unusable(ordinal, error);
}

void backend_move_near(const struct backend *backend, const struct log *log)
{
    char address[32];
    if (!backend->module ||
        !backend->module->pci_address(backend->ordinal, address, sizeof address))
        return;
    uint32_t cpus = machine_move_near("", address);
    if (cpus)
        log_write(log, TROUPE_LOG_DEBUG, "running on the %u CPUs near PCI device %s", cpus,
                  address);
}

bool backend_nccl_version(const struct backend *backend, int *version, struct error *error)
{
    return backend->module->nccl_version(version, error);
}

uint32_t backend_cpu_count(void)
{
    return machine_cpus("");
}

/* Both a driver and a CUDA module, whose two GPUs are the CPU and whose NCCL is the host's
 * collective. With it, all that leads up to NCCL can be tested where there is no GPU. */
#include <poll.h>
#include <stdio.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/module.h"
#include "tests/ranks/fakes/fault.h"

enum {
    LETHAL_FIRST_TOKEN = 330,
};

TROUPE_API int cuInit(unsigned flags);
TROUPE_API int cuDeviceGetCount(int *count);
TROUPE_API int cuDriverGetVersion(int *version);

int cuInit(unsigned flags)
{
    return (int)flags;
}

int cuDeviceGetCount(int *count)
{
    *count = 2;
    return 0;
}

int cuDriverGetVersion(int *version)
{
    *version = 13000;
    return 0;
}

/* A rank has a process to itself. */
static struct device_config config;
static struct device_ops ops;

static bool uses_nccl(void)
{
    return config.collective.transport != TRANSPORT_HOST;
}

static bool fake_nccl_version(int *version, struct error *error)
{
    *version = 22800;
    return !fault_is("missing") || error_set(error, TROUPE_NOT_FOUND, "NCCL did not load");
}

static void fake_connect(struct device *device)
{
    (void)device;
    if (!uses_nccl())
        return;
    for (char **variable = environ; *variable; variable++) {
        if (strncmp(*variable, "NCCL_", strlen("NCCL_")) == 0)
            log_write(&config.log, TROUPE_LOG_INFO, "NCCL reads %s", *variable);
    }
    struct error error = {TROUPE_DEVICE, .message = "NCCL failed: unhandled system error"};
    if (fault_is("error") || !fake_nccl_version(&(int){0}, &error))
        config.collective.fail(config.collective.context, &error);
}

static bool fake_all_reduce(struct device *device, float *values, size_t count, struct error *error)
{
    if (uses_nccl())
        fault_strike();
    bool summed = cpu_device_ops.all_reduce(device, values, count, error);
    if (uses_nccl() && fault_is("damage"))
        values[count - 1] = 0;
    return summed;
}

/* A device with one of these faults is stuck until stdin ends. */
static bool is_stuck(const char *fault, int timeout_ms)
{
    return fault_is(fault) && poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, timeout_ms) == 0;
}

static void fake_launch(struct device *device, const struct plan *plan, struct plan_result *results)
{
    is_stuck("endless_launch", -1);
    for (uint32_t i = 0; fault_is("lethal_prompt") && i < plan->span_count; i++) {
        const struct plan_span *span = &plan->spans[i];
        if (span->position == 0 && plan->tokens[span->first_token] == LETHAL_FIRST_TOKEN)
            raise(SIGKILL);
    }
    cpu_device_ops.launch(device, plan, results);
}

static enum device_poll fake_poll(struct device *device, struct error *error)
{
    return is_stuck("endless_step", 0) ? DEVICE_RUNNING : cpu_device_ops.poll(device, error);
}

static struct device *fake_open(const struct device_config *asked, struct error *error)
{
    config = *asked;
    ops = cpu_device_ops;
    ops.connect = fake_connect;
    ops.all_reduce = fake_all_reduce;
    ops.launch = fake_launch;
    ops.poll = fake_poll;
    struct device *device = ops.open(asked, error);
    if (!device)
        return NULL;
    device->ops = &ops;
    device->info.identity = (uint64_t)asked->ordinal + 1;
    snprintf(device->info.name, sizeof device->info.name, "GPU %d (fake)", asked->ordinal);
    return device;
}

static bool fake_driver_check(struct error *error)
{
    (void)error;
    return true;
}

static bool fake_pci_address(int ordinal, char *address, int size)
{
    return snprintf(address, (size_t)size, "FFFF:%02X:00.0", ordinal) < size;
}

TROUPE_API const struct cuda_module troupe_cuda_module = {
    .interface = TROUPE_INTERFACE,
    .driver_check = fake_driver_check,
    .pci_address = fake_pci_address,
    .nccl_version = fake_nccl_version,
    .ops = &(struct device_ops){.open = fake_open},
};

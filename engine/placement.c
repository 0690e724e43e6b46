/* Reads --devices, and checks it against --tensor-parallel, --replicas and --listen. */
#include "engine/placement.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "engine/options.h"
#include "kernels/backend.h"
#include "kernels/cpu/machine.h"
#include "memory/budget.h"
#include "runtime/address.h"
#include "runtime/byte_size.h"
#include "runtime/integer.h"

#define SHARED_MEMORY_FOLDER "/dev/shm"
#define SHARED_MEMORY_GPU_BYTES (UINT64_C(1) << 30) /* containers get 64 MiB by default */

bool placement_read_devices(struct placement *placement, const char *list, struct error *error)
{
    struct backend fallback;
    if (!list && !backend_find(&fallback, NULL, error))
        return false;
    const char *at = list ? list : fallback.ordinal == DEVICE_CPU ? "cpu" : "0";
    placement->device_count = 0;
    do {
        at += strspn(at, " ");
        size_t size = strcspn(at, ", ");
        const char *next = at + size + strspn(at + size, " ");
        if (size >= sizeof *placement->devices || (*next && *next != ','))
            return error_invalid(error, "devices",
                                 "--devices is \"%s\", but must list \"cpu\" or GPUs' numbers, "
                                 "such as 0,2",
                                 list);
        if (placement->device_count == ENGINE_MAX_RANKS)
            return error_invalid(error, "devices", "--devices lists more than %d",
                                 ENGINE_MAX_RANKS);
        snprintf(placement->devices[placement->device_count++], sizeof *placement->devices, "%.*s",
                 (int)size, at);
        at = next;
    } while (*at++);
    return true;
}

bool placement_check_devices(const struct placement *placement, struct error *error)
{
    struct backend backends[ENGINE_MAX_RANKS];
    for (uint32_t i = 0; i < placement->device_count; i++) {
        if (!backend_find(&backends[i], placement->devices[i], error))
            return false;
    }
    for (uint32_t i = 1; i < placement->device_count; i++) {
        if (backends[i].ops != backends[0].ops)
            return error_invalid(error, "devices",
                                 "--devices lists both the CPU and a GPU, which give different "
                                 "bits. Use one kind");
    }
    return true;
}

static bool collective_check(const struct placement *placement, const char *collective,
                             struct error *error)
{
    return !placement_is_on_cpu(placement) || !collective || strcmp(collective, "nccl") != 0 ||
           error_invalid(
               error, "collective",
               "--collective nccl is for GPUs, and these ranks are on the CPU. Leave it out");
}

bool placement_count_ranks(struct placement *placement, const troupe_options *options,
                           struct error *error)
{
    placement->replicas = MAX(options->replicas, 1);
    placement->ranks = options->tensor_parallel;
    if (placement->ranks == 0)
        placement->ranks = MAX(placement->device_count / placement->replicas, 1);
    return placement_all_ranks(placement) <= ENGINE_MAX_RANKS ||
           error_invalid(error, "replicas",
                         "%u replicas of %u ranks are more than the most, %d in all",
                         placement->replicas, placement->ranks, ENGINE_MAX_RANKS);
}

static bool ranks_check(const struct placement *placement, const char *listen, struct error *error)
{
    uint32_t ranks = placement_all_ranks(placement);
    uint32_t own = placement->device_count;
    const char *field = placement->replicas > 1 ? "replicas" : "tensor_parallel";
    char params[80];
    if (placement->replicas > 1)
        snprintf(params, sizeof params, "--replicas %u with --tensor-parallel %u makes %u ranks",
                 placement->replicas, placement->ranks, ranks);
    else
        snprintf(params, sizeof params, "--tensor-parallel is %u", ranks);
    if (ranks < own)
        return error_invalid(error, field, "%s, but --devices lists %u. Make them agree", params,
                             own);
    if (ranks > own && !listen)
        return error_invalid(error, field,
                             "%s, but --devices lists %u. Lower it, list more devices, or wait for "
                             "workers with --listen",
                             params, own);
    if (ranks == own && listen)
        return error_invalid(error, "listen",
                             "--listen has nobody to wait for, as --devices lists every rank. Give "
                             "the number in all as --tensor-parallel, or more --replicas");
    return !listen || address_check(listen, "listen", error);
}

/* Without a list, the ranks take the first GPUs, or else share the CPU. */
static void devices_extend(struct placement *placement)
{
    bool is_on_cpu = placement_is_on_cpu(placement);
    placement->device_count = placement_all_ranks(placement);
    for (uint32_t i = 1; i < placement->device_count; i++)
        snprintf(placement->devices[i], sizeof *placement->devices, is_on_cpu ? "cpu" : "%u",
                 (uint8_t)i);
}

bool placement_make(struct placement *placement, const troupe_options *options, struct error *error)
{
    if (!placement_read_devices(placement, options->devices, error) ||
        !placement_count_ranks(placement, options, error))
        return false;
    if (!options->devices && !options->listen)
        devices_extend(placement);
    placement->is_linked = placement_all_ranks(placement) > 1 || options->isolate;
    return ranks_check(placement, options->listen, error) &&
           placement_check_devices(placement, error) &&
           collective_check(placement, options->collective, error);
}

bool placement_check_shared_memory(const struct placement *placement, uint64_t *free_bytes,
                                   struct error *error)
{
    struct statvfs space;
    *free_bytes =
        statvfs(SHARED_MEMORY_FOLDER, &space) == 0 ? (uint64_t)space.f_bavail * space.f_frsize : 0;
    bool is_needed =
        placement->device_count > 1 && placement->ranks > 1 && !placement_is_on_cpu(placement);
    return !is_needed || *free_bytes >= SHARED_MEMORY_GPU_BYTES ||
           error_set(error, TROUPE_NO_MEMORY,
                     "%s free in " SHARED_MEMORY_FOLDER ", which is little for several GPUs. Give "
                     "it %s, as with `docker run --shm-size 1g`",
                     byte_size(*free_bytes).text, byte_size(SHARED_MEMORY_GPU_BYTES).text);
}

bool placement_check_host_memory(const struct placement *placement, const troupe_options *options,
                                 const struct model *model, struct error *error)
{
    uint32_t own = placement->device_count;
    if (own < 2 || !placement_is_on_cpu(placement))
        return true;
    struct device_info cpu = {.dtype = model_config(model)->dtype, .maps_weights = true};
    if (options->random_weights)
        options_dtype(options, &cpu.dtype);
    struct model_size size = model_size(model, &cpu);
    struct machine_memory memory = machine_memory("");
    char name[64];
    snprintf(name, sizeof name, "%u CPU ranks, each with its own weights", own);
    struct budget budget = {name, true, options->memory_fraction, memory.total_bytes,
                            .free_bytes = memory.available_bytes};
    return budget_check_weights(&budget, size.bytes * own / placement->ranks,
                                size.rounded_bytes * own / placement->ranks, error);
}

bool placement_is_on_cpu(const struct placement *placement)
{
    return strcmp(placement->devices[0], "cpu") == 0;
}

uint32_t placement_ranks_per_device(const struct placement *placement, uint32_t index)
{
    long ordinal = strtol(placement->devices[index], NULL, 10);
    uint32_t ranks_per_device = 0;
    for (uint32_t i = 0; i < placement->device_count; i++)
        ranks_per_device += strtol(placement->devices[i], NULL, 10) == ordinal;
    return ranks_per_device;
}

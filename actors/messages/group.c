/* Names ranks, phases and transports, and combines the ranks' reports. */
#include "actors/messages/group.h"

#include <stdio.h>
#include <string.h>

#include "runtime/integer.h"

struct rank_list rank_list(uint64_t mask)
{
    struct rank_list list;
    int size = snprintf(list.text, sizeof list.text, "rank%s", mask & (mask - 1) ? "s" : "");
    for (const char *separator = " "; mask; mask &= mask - 1, separator = ", ")
        size += snprintf(list.text + size, sizeof list.text - (size_t)size, "%s%d", separator,
                         __builtin_ctzll(mask));
    return list;
}

const char *phase_name(enum phase phase)
{
    static const char *const names[PHASES] = {
        [PHASE_OPEN] = "opening",
        [PHASE_CONNECT] = "testing the collective",
        [PHASE_LOAD] = "loading",
        [PHASE_WARM_UP] = "warming up",
    };
    return names[phase];
}

/* With this, NCCL shares memory through /dev/shm. That costs little, so later transports keep it.
 */
#define NO_CUMEM_HOST "NCCL_CUMEM_HOST_ENABLE=0"

static const struct {
    const char *name;
    const char *settings;
} transports[] = {
    [TRANSPORT_NCCL] = {"through NCCL", ""},
    [TRANSPORT_NCCL_WITHOUT_CUMEM_HOST] = {"through NCCL without cuMem host memory", NO_CUMEM_HOST},
    [TRANSPORT_NCCL_WITHOUT_INFINIBAND] = {"through NCCL without InfiniBand",
                                           "NCCL_IB_DISABLE=1 " NO_CUMEM_HOST},
    [TRANSPORT_NCCL_WITHOUT_P2P] = {"through NCCL without P2P",
                                    "NCCL_P2P_DISABLE=1 " NO_CUMEM_HOST},
    [TRANSPORT_NCCL_SOCKETS] =
        {"through NCCL's sockets",
         "NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_IB_DISABLE=1 " NO_CUMEM_HOST},
    [TRANSPORT_HOST] = {"through the host", ""},
};

const char *transport_name(enum transport transport)
{
    return transports[transport].name;
}

const char *transport_settings(enum transport transport)
{
    return transports[transport].settings;
}

bool rank_report_check(const struct rank_report *report, uint32_t rank,
                       const struct rank_report *others, uint32_t other_rank, struct error *error)
{
    const struct device_info *own = &report->device;
    if (strcmp(own->kind, others->device.kind) != 0)
        return error_set(
            error, TROUPE_UNSUPPORTED,
            "rank %u computes on %s, but rank %u on %s. Use one kind of device, and on "
            "CPUs the --kernels that all of them have",
            rank, own->kind, other_rank, others->device.kind);
    if (own->dtype != others->device.dtype)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "rank %u chose %s, but rank %u %s. Give a --dtype that all of them have",
                         rank, dtype_name(own->dtype), other_rank,
                         dtype_name(others->device.dtype));
    return true;
}

void rank_report_add(struct rank_report *group, const struct rank_report *report)
{
    if (!group->device.kind[0]) {
        *group = *report;
        return;
    }
    group->device.kv_token_bytes += report->device.kv_token_bytes;
    group->device.flops_per_s += report->device.flops_per_s;
    group->device.swap_bytes_per_s += report->device.swap_bytes_per_s;
    group->pool.kv_blocks = MIN(group->pool.kv_blocks, report->pool.kv_blocks);
    group->pool.swap_blocks = MIN(group->pool.swap_blocks, report->pool.swap_blocks);
    group->used_bytes += report->used_bytes;
}

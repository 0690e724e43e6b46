/* What a host can ask about the library and an engine. */
#include <string.h>

#include "engine/engine.h"
#include "engine/sized.h"
#include "runtime/float_mode.h"
#include "runtime/host_buffer.h"

static const struct {
    const char *name;
    size_t offset;
} stat_table[] = {
#define X(name) {#name, offsetof(struct stats, name)},
    STATS(X)
#undef X
};

const char *troupe_version(void)
{
    return TROUPE_VERSION;
}

uint32_t troupe_version_number(void)
{
    return TROUPE_VERSION_NUMBER;
}

const troupe_info *troupe_engine_info(const troupe_engine *engine)
{
    return engine ? &engine->info : NULL;
}

const char *troupe_stat_name(size_t index)
{
    return index < COUNT_OF(stat_table) ? stat_table[index].name : NULL;
}

uint64_t troupe_stat(const troupe_engine *engine, const char *name)
{
    for (size_t i = 0; engine && name && i < COUNT_OF(stat_table); i++) {
        if (strcmp(stat_table[i].name, name) == 0)
            return *(const _Atomic uint64_t *)((const char *)&engine->stats + stat_table[i].offset);
    }
    return 0;
}

const char *troupe_ring_name(const troupe_engine *engine, size_t index)
{
    return engine && index < engine->wiring.channel_count ? engine->wiring.channels[index].name
                                                          : NULL;
}

uint32_t troupe_ring_depth(const troupe_engine *engine, size_t index)
{
    return troupe_ring_name(engine, index) ? channel_depth(&engine->wiring.channels[index]) : 0;
}

const char *troupe_rank_state(const troupe_engine *engine, uint32_t rank)
{
    bool exists = engine && rank < limits_all_ranks(&engine->config.limits);
    return exists ? engine->stats.rank_states[rank] : NULL;
}

troupe_status troupe_health(const troupe_engine *engine, troupe_error **error)
{
    if (!engine)
        return outcome_report_null("engine", error);
    struct error cause;
    bool is_well =
        fork_guard_check(engine->fork_guard, &cause) && engine_check_health(engine, &cause);
    return outcome_report(is_well, &cause, &engine->allocator, error);
}

static bool ceilings_measure(const troupe_engine *engine, troupe_ceilings *ceilings,
                             struct error *error)
{
    if (!fork_guard_check(engine->fork_guard, error) || !sized_check_ceilings(ceilings, error))
        return false;
    const struct rank *rank = &engine->rank;
    if (!rank->device)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "ceilings are measured only for a lone rank in this process");
    struct device_ceilings measured;
    if (!rank->device->ops->ceilings_measure(&rank->device_config, &measured, error))
        return error_wrap(error, "measuring the ceilings of %s", engine->info.device);
    bool multiplies_in_fp8 = model_packing(engine->model) == PACKING_FP8 &&
                             !model_config(engine->model)->quantization.keeps_inputs;
    troupe_ceilings whole = {
        .size = ceilings->size,
        .read_bytes_per_s = measured.read_bytes_per_s,
        .flops_per_s = measured.flops_per_s,
        .fp8_flops_per_s = multiplies_in_fp8 ? measured.fp8_flops_per_s : 0,
        .cache_bytes = measured.cache_bytes,
    };
    *ceilings = whole;
    return true;
}

troupe_status troupe_ceilings_measure(const troupe_engine *engine, troupe_ceilings *ceilings,
                                      troupe_error **error)
{
    if (!engine)
        return outcome_report_null("engine", error);
    struct error cause;
    fenv_t mode = float_mode_enter();
    bool is_measured = ceilings_measure(engine, ceilings, &cause);
    float_mode_leave(&mode);
    return outcome_report(is_measured, &cause, &engine->allocator, error);
}

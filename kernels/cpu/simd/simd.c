/* Chooses the instruction set at run time. */
#include "kernels/cpu/simd/simd.h"

#include <string.h>

#include "runtime/integer.h"

#ifdef __x86_64__
#include <cpuid.h>

static const struct simd *avx2_if_present(void)
{
    /* Not every compiler's __builtin_cpu_supports knows F16C. */
    unsigned registers[4] = {0};
    __get_cpuid(1, &registers[0], &registers[1], &registers[2], &registers[3]);
    bool present =
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && registers[2] & bit_F16C;
    return present ? &simd_avx2 : NULL;
}

static const struct simd *avx512_if_present(void)
{
    bool present = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                   __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return present ? &simd_avx512 : NULL;
}

static const struct simd *avx512_bf16_if_present(void)
{
    return avx512_if_present() && __builtin_cpu_supports("avx512bf16") ? &simd_avx512_bf16 : NULL;
}
#else
#define avx2_if_present() NULL
#define avx512_if_present() NULL
#define avx512_bf16_if_present() NULL
#endif

const struct simd *simd_find(const struct device_config *config, struct error *error)
{
    const char *name = config->kernels;
    bool may_round = config->dtype == DTYPE_BFLOAT16 && !config->dtype_is_auto;
    const struct {
        const char *name;
        const struct simd *simd;
    } fastest_first[] = {
        {"avx512bf16", avx512_bf16_if_present()},
        {"avx512", avx512_if_present()},
        {"avx2", avx2_if_present()},
        {"portable", &simd_portable},
    };
    for (size_t i = 0; i < COUNT_OF(fastest_first); i++) {
        bool named = strcmp(name, fastest_first[i].name) == 0;
        const struct simd *simd = fastest_first[i].simd;
        if (simd && (named || (strcmp(name, "auto") == 0 && (may_round || !simd->round_to_pairs))))
            return simd;
        if (named) {
            error_format(error, TROUPE_UNSUPPORTED, "kernels",
                         "this processor cannot run the %s kernels. Use --kernels auto.", name);
            return NULL;
        }
    }
    error_format(
        error, TROUPE_INVALID, "kernels",
        "the CPU has no kernels called \"%s\". Use auto, avx512bf16, avx512, avx2 or portable.",
        name);
    return NULL;
}

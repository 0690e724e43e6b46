/* The back ends and settings that the suite runs on. Each is a Criterion suite whose name starts
 * with cpu_ or gpu_, for --filter to select. */
#pragma once

#include <criterion/criterion.h>

#include "kernels/backend.h"

struct target {
    const char *devices;
    const char *kernels;
    enum dtype dtype;
};

static inline bool target_is_gpu(const struct target *target)
{
    return target->devices[0] != 'c';
}

/* Skips the test if the machine has no such device. One that is there but broken fails it. */
struct backend target_backend(const struct target *target);

/* A function of NVIDIA's driver, which the tests do not link. */
void *cuda_driver_function(const char *name);

typedef void target_check_fn(const struct target *target, size_t index);

/* Calls `check` with each index from `first` to `end - 1`. On a GPU each call has its own thread:
 * the streams of one process share the GPU, whereas processes take turns on it. */
void target_check_each(const struct target *target, target_check_fn *check, size_t first,
                       size_t end);

struct toy_design;
typedef void design_check_fn(const struct target *target, const struct toy_design *design);

/* The same for each of a list of designs. */
void target_check_designs(const struct target *target, design_check_fn *check,
                          const struct toy_design *designs, size_t count);

#define TARGET_CASE(suite, name, ...)        \
    Test(suite, name)                        \
    {                                        \
        name(&(struct target){__VA_ARGS__}); \
    }

/* Opens the body of a test that runs on every target, which it sees as `target`. */
#define TARGET_TEST(name)                                                  \
    static void name(const struct target *target);                         \
    TARGET_CASE(cpu_portable, name, "cpu", "portable", DTYPE_FLOAT16)      \
    TARGET_CASE(cpu_avx2, name, "cpu", "avx2", DTYPE_FLOAT32)              \
    TARGET_CASE(cpu_avx512, name, "cpu", "avx512", DTYPE_BFLOAT16)         \
    TARGET_CASE(cpu_avx512bf16, name, "cpu", "avx512bf16", DTYPE_BFLOAT16) \
    TARGET_CASE(gpu_bfloat16, name, "0", "auto", DTYPE_BFLOAT16)           \
    TARGET_CASE(gpu_float16, name, "0", "auto", DTYPE_FLOAT16)             \
    TARGET_CASE(gpu_float32, name, "0", "auto", DTYPE_FLOAT32)             \
    TARGET_CASE(gpu_portable, name, "0", "portable", DTYPE_FLOAT16)        \
    static void name(const struct target *target)

/* The same, and also on a GPU with our own matmuls in place of cuBLASLt. */
#define OWN_KERNELS_TEST(name)                                      \
    static void name(const struct target *target);                  \
    TARGET_CASE(gpu_own_bfloat16, name, "0", "own", DTYPE_BFLOAT16) \
    TARGET_CASE(gpu_own_float16, name, "0", "own", DTYPE_FLOAT16)   \
    TARGET_TEST(name)

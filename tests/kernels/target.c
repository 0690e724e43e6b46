/* Declares the targets' suites, and finds their devices. */
#include "tests/kernels/target.h"

TestSuite(cpu_portable, .timeout = 300);
TestSuite(cpu_avx2, .timeout = 300);
TestSuite(cpu_avx512, .timeout = 300);
TestSuite(cpu_avx512bf16, .timeout = 300);
TestSuite(gpu_bfloat16, .timeout = 300);
TestSuite(gpu_float16, .timeout = 300);
TestSuite(gpu_float32, .timeout = 300);
TestSuite(gpu_portable, .timeout = 300);

struct backend target_backend(const struct target *target)
{
    struct backend backend;
    struct error error;
    if (!backend_find(&backend, target->devices, &error)) {
        cr_assert(error.status == TROUPE_NOT_FOUND, "%s", error.message);
        cr_skip_test("%s", error.message);
    }
    return backend;
}

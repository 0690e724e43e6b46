/* Choosing between the CPU and a GPU, on any machine. Each test has a process of its own. */
#include <stdlib.h>
#include <string.h>

#include "runtime/integer.h"
#include "tests/kernels/target.h"

TestSuite(backend, .timeout = 60);

static void refusal_expect(const char *devices, troupe_status status, const char *words)
{
    struct backend backend;
    struct error error;
    cr_assert(!backend_find(&backend, devices, &error), "\"%s\" was accepted", devices);
    cr_expect(error.status == status, "\"%s\": %s", devices, error.message);
    cr_expect(error.field && strcmp(error.field, "devices") == 0, "\"%s\" names no field", devices);
    cr_expect(strstr(error.message, words), "\"%s\": %s", devices, error.message);
}

Test(backend, anything_but_cpu_or_a_number_is_refused)
{
    static const char *const wrong[] = {"", "gpu", "CPU", "-1", "+0", " 0", "0x", "99999999999"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        refusal_expect(wrong[i], TROUPE_INVALID, "\"cpu\" or a GPU's number");
}

Test(backend, a_gpu_that_is_absent_names_the_cpu_as_the_remedy)
{
    refusal_expect("999", TROUPE_NOT_FOUND, "--devices cpu");
}

Test(backend, hidden_gpus_leave_the_cpu_as_the_default)
{
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    struct backend backend;
    struct error error;
    cr_assert(backend_find(&backend, NULL, &error), "%s", error.message);
    cr_expect(backend.ordinal == DEVICE_CPU);
    refusal_expect("0", TROUPE_NOT_FOUND, "CUDA_VISIBLE_DEVICES");
}

/* Declares the targets' suites, finds their devices, and runs checks on them. */
#include "tests/kernels/target.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "tests/kernels/toy.h"

TestSuite(cpu_portable, .timeout = 300);
TestSuite(cpu_avx2, .timeout = 300);
TestSuite(cpu_avx512, .timeout = 300);
TestSuite(cpu_avx512bf16, .timeout = 300);
TestSuite(gpu_bfloat16, .timeout = 300);
TestSuite(gpu_float16, .timeout = 300);
TestSuite(gpu_float32, .timeout = 300);
TestSuite(gpu_own_bfloat16, .timeout = 300);
TestSuite(gpu_own_float16, .timeout = 300);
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

void *cuda_driver_function(const char *name)
{
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    cr_assert(function, "the driver has no %s", name);
    return function;
}

/* It has either `check`, or `design_check` and the designs. */
struct call {
    const struct target *target;
    target_check_fn *check;
    design_check_fn *design_check;
    const struct toy_design *designs;
    size_t index;
    pthread_t thread;
};

static void *call_run(void *argument)
{
    const struct call *call = argument;
    if (call->check)
        call->check(call->target, call->index);
    else
        call->design_check(call->target, &call->designs[call->index]);
    return NULL;
}

static void calls_run(struct call call, size_t first, size_t end)
{
    struct backend backend = target_backend(call.target); /* only the test's own thread may skip */
    if (!target_is_gpu(call.target)) {
        for (call.index = first; call.index < end; call.index++)
            call_run(&call);
        return;
    }
    /* Otherwise closing the last device destroys the context, and the next open builds another. */
    int (*retain)(void **, int) =
        (int (*)(void **, int))cuda_driver_function("cuDevicePrimaryCtxRetain");
    void *context;
    cr_assert(retain(&context, backend.ordinal) == 0);

    struct call *calls = calloc(end, sizeof *calls);
    cr_assert(calls);
    for (size_t i = first; i < end; i++) {
        calls[i] = call;
        calls[i].index = i;
        cr_assert(pthread_create(&calls[i].thread, NULL, call_run, &calls[i]) == 0);
    }
    for (size_t i = first; i < end; i++)
        pthread_join(calls[i].thread, NULL);
    free(calls);
}

void target_check_each(const struct target *target, target_check_fn *check, size_t first,
                       size_t end)
{
    calls_run((struct call){target, .check = check}, first, end);
}

void target_check_designs(const struct target *target, design_check_fn *check,
                          const struct toy_design *designs, size_t count)
{
    calls_run((struct call){target, .design_check = check, .designs = designs}, 0, count);
}

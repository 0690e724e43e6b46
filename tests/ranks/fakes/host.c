/* A host program that has used CUDA before it opens an engine on two ranks of GPU 0, and that
 * checks its own environment afterwards: gpu_host MODEL STEP_TIMEOUT_S */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <troupe.h>
#include <unistd.h>

static bool cuda_use(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*init)(unsigned) = (int (*)(unsigned))dlsym(driver, "cuInit");
    int (*retain)(void **, int) = (int (*)(void **, int))dlsym(driver, "cuDevicePrimaryCtxRetain");
    return init && init(0) == 0 && (!retain || retain(&(void *){NULL}, 0) == 0);
}

static void log_print(void *context, troupe_log_level level, const char *message)
{
    (void)context;
    fprintf(stderr, "%d: %s\n", level, message);
}

static size_t variable_count(void)
{
    size_t count = 0;
    while (environ[count])
        count++;
    return count;
}

int main(int count, char **arguments)
{
    if (count != 3 || !cuda_use())
        return 2;
    size_t variables = variable_count();
    troupe_options options = {
        .size = sizeof options,
        .model = arguments[1],
        .devices = "0,0",
        .threads = 1,
        .log = log_print,
        .step_timeout_s = strtod(arguments[2], NULL),
    };
    troupe_request request = {.size = sizeof request, .prompt = "Once", .max_tokens = 4};
    troupe_engine *engine = NULL;
    troupe_result *result = NULL;
    bool has_answered = troupe_open(&options, &engine, NULL) == TROUPE_OK &&
                        troupe_generate(engine, &request, &result, NULL) == TROUPE_OK;
    troupe_result_release(result);
    troupe_close(engine);
    return !has_answered || variable_count() != variables;
}

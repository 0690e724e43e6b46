/* How much CPU time an open engine takes while it has nothing to do.
 *
 *   idle MODEL [DEVICES] */
#include <stdio.h>
#include <time.h>
#include <troupe.h>
#include <unistd.h>

enum {
    IDLE_S = 10,
};

int main(int argc, char **argv)
{
    if (argc < 2) {
        fprintf(stderr, "usage: idle MODEL [DEVICES]\n");
        return 2;
    }
    troupe_options options = {sizeof options, argv[1], .devices = argv[2]};
    troupe_request request = {sizeof request, .prompt = "Once upon", .max_tokens = 16};
    troupe_engine *engine;
    troupe_result *result;
    troupe_error *error;
    if (troupe_open(&options, &engine, &error) ||
        troupe_generate(engine, &request, &result, &error)) {
        fprintf(stderr, "idle: %s\n", error->message);
        return 1;
    }
    clock_t before = clock();
    sleep(IDLE_S);
    double used_s = (double)(clock() - before) / CLOCKS_PER_SEC;
    printf("%s: %.4f%% of a core over the %d s after a request\n",
           troupe_engine_info(engine)->device, 100 * used_s / IDLE_S, IDLE_S);
    troupe_result_release(result);
    troupe_close(engine);
    return 0;
}

/* How much CPU time an open engine takes while it has nothing to do: in all, and on each
 * thread, since a GPU's driver has threads of its own.
 *
 *   idle MODEL [DEVICES] */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <troupe.h>
#include <unistd.h>

enum {
    IDLE_S = 10,
};

/* The first line of one of a thread's files in /proc. */
static void line_read(const char *thread, const char *name, char *line, int size)
{
    char path[64];
    snprintf(path, sizeof path, "%s/%s", thread, name);
    FILE *file = fopen(path, "r");
    if (!file || !fgets(line, size, file))
        line[0] = '\0';
    if (file)
        fclose(file);
}

static double thread_used_s(const char *thread)
{
    char line[64];
    line_read(thread, "schedstat", line, sizeof line);
    return strtod(line, NULL) / 1e9;
}

static void idleness_measure(const char *device)
{
    glob_t threads = {0};
    glob("/proc/self/task/*", 0, NULL, &threads);
    double *before_s = calloc(threads.gl_pathc + 1, sizeof *before_s);
    for (size_t i = 0; before_s && i < threads.gl_pathc; i++)
        before_s[i] = thread_used_s(threads.gl_pathv[i]);
    clock_t before = clock();
    sleep(IDLE_S);
    double used_s = (double)(clock() - before) / CLOCKS_PER_SEC;
    printf("%s: %.4f%% of a core over the %d s after a request\n", device, 100 * used_s / IDLE_S,
           IDLE_S);
    for (size_t i = 0; before_s && i < threads.gl_pathc; i++) {
        char name[32];
        line_read(threads.gl_pathv[i], "comm", name, sizeof name);
        used_s = thread_used_s(threads.gl_pathv[i]) - before_s[i];
        printf("  %.4f%% %s", 100 * used_s / IDLE_S, name);
    }
    free(before_s);
    globfree(&threads);
}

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
    idleness_measure(troupe_engine_info(engine)->device);
    troupe_result_release(result);
    troupe_close(engine);
    return 0;
}

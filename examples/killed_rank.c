/* Surviving a killed rank: a model is spread over two processes, and one dies in mid-answer.
 *
 *   killed_rank MODEL_FOLDER [DEVICES]      DEVICES is cpu,cpu by default; 0,1 is two GPUs
 *
 * The engine starts the rank again and recomputes what it held. The caller does nothing about it,
 * and sees only a pause: the answer is, to the bit, the one that an undisturbed engine gives. */
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <troupe.h>

enum {
    OUTPUT_TOKENS = 200,
};

static void check(const troupe_error *error)
{
    if (error) {
        fprintf(stderr, "killed_rank: %s\n", error->message);
        exit(1);
    }
}

/* Prints the engine's log of the loss. Only the log says which process to kill. */
static void on_log(void *victim, troupe_log_level level, const char *message)
{
    static const char name[] = "rank 1 (process ";
    if (strncmp(message, name, strlen(name)) == 0)
        atomic_store((atomic_int *)victim, (int)strtol(message + strlen(name), NULL, 10));
    if (level <= TROUPE_LOG_INFO)
        fprintf(stderr, "%s\n", message);
}

static bool output_matches(const troupe_output *output, const troupe_output *whole, size_t first)
{
    size_t count = output->token_count;
    return memcmp(output->tokens, whole->tokens + first, count * sizeof(int32_t)) == 0 &&
           memcmp(output->logprobs, whole->logprobs + first, count * sizeof(float)) == 0;
}

/* Kills the victim at the first output. Returns whether the answer was the expected one. */
static bool answer_despite_kill(troupe_queue *queue, const troupe_output *expected, pid_t victim)
{
    bool matches = true;
    size_t seen = 0;
    for (bool finished = false; !finished;) {
        troupe_event *event;
        troupe_next(queue, -1, &event);
        check(event->error);
        if (event->kind == TROUPE_EVENT_OUTPUT) {
            if (seen == 0 && victim > 0 && kill(victim, SIGKILL) == 0)
                printf("Killed rank 1 at token %zu.\n", event->output->token_count);
            matches &= output_matches(event->output, expected, seen);
            seen += event->output->token_count;
        }
        finished = event->kind == TROUPE_EVENT_FINISHED;
        troupe_event_release(event);
    }
    return matches && seen == expected->token_count;
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 3) {
        fprintf(stderr, "usage: killed_rank MODEL_FOLDER [DEVICES]\n");
        return 2;
    }
    atomic_int victim = 0;
    troupe_options options = {.size = sizeof options,
                              .model = argv[1],
                              .devices = argc > 2 ? argv[2] : "cpu,cpu",
                              .log = on_log,
                              .callback_context = &victim};
    troupe_request request = {.size = sizeof request,
                              .prompt = "Once upon a time",
                              .max_tokens = OUTPUT_TOKENS,
                              .ignore_eos = true,
                              .temperature = 0.8F,
                              .has_seed = true,
                              .seed = 1};
    troupe_engine *engine;
    troupe_result *undisturbed;
    troupe_queue *queue;
    troupe_error *error;
    if (troupe_open(&options, &engine, &error) != TROUPE_OK ||
        troupe_generate(engine, &request, &undisturbed, &error) != TROUPE_OK ||
        troupe_queue_open(engine, &queue, &error) != TROUPE_OK ||
        troupe_submit(queue, &request, NULL, &error) != TROUPE_OK) {
        fprintf(stderr, "killed_rank: %s\n", error->message);
        exit(1);
    }

    bool matches = answer_despite_kill(queue, undisturbed->choices[0], victim);
    printf("group_restarts=%" PRIu64 " recomputed_tokens=%" PRIu64 "\n",
           troupe_stat(engine, "group_restarts"), troupe_stat(engine, "recomputed_tokens"));
    puts(matches ? "Every token and logprob is the same as before." : "The answer changed.");
    troupe_result_release(undisturbed);
    troupe_close(engine);
    return !matches;
}

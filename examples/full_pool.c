/* Surviving a full KV pool: the workload on which DeepSpeed-MII resets its cache and hangs.
 *
 *   full_pool MODEL_FOLDER [--random-weights]
 *
 * First, prompts of 512 to 2,048 tokens run in turn until the pool has been filled with cached
 * blocks and emptied again. Then four run at once in a pool that holds only the largest, so they
 * take each other's blocks. The caller does nothing about either, and the answers do not change by
 * a bit. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <troupe.h>

enum {
    PROMPTS = 4,
    PROMPT_STEP = 512,
    OUTPUT_TOKENS = 256,
    ROUNDS = 20,
    BLOCK_SIZE = 64,
    ROOMY_BLOCKS = 617,
    TIGHT_BLOCKS = (PROMPTS * PROMPT_STEP + OUTPUT_TOKENS) / BLOCK_SIZE,
};

struct job {
    int32_t prompt[PROMPTS * PROMPT_STEP];
    troupe_request request;
    troupe_result *alone;
    size_t tokens_seen;
};

static void check(const troupe_error *error)
{
    if (error) {
        fprintf(stderr, "full_pool: %s\n", error->message);
        exit(1);
    }
}

static troupe_engine *engine_open(troupe_options options, uint32_t blocks)
{
    troupe_engine *engine;
    troupe_error *error;
    options.kv_blocks = blocks;
    troupe_open(&options, &engine, &error);
    check(error);
    return engine;
}

static void engine_close(troupe_engine *engine, const char *title)
{
    static const char *const names[] = {"requests_finished", "output_tokens",
                                        "kv_blocks_cached",  "preemptions",
                                        "recomputed_tokens", "kv_blocks_held"};
    troupe_stop(engine, -1);
    printf("%s:", title);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        printf(" %s=%" PRIu64, names[i], troupe_stat(engine, names[i]));
    printf("\n");
    troupe_close(engine);
}

static void job_run_alone(troupe_engine *engine, struct job *job, size_t length)
{
    static uint64_t noise;
    for (size_t i = 0; i < length; i++) {
        noise = noise * 6364136223846793005U + 1;
        job->prompt[i] = (int32_t)((noise >> 33) % troupe_engine_info(engine)->vocabulary);
    }
    job->request = (troupe_request){.size = sizeof job->request,
                                    .user_data = job,
                                    .prompt_tokens = job->prompt,
                                    .prompt_token_count = length,
                                    .max_tokens = OUTPUT_TOKENS,
                                    .ignore_eos = true};
    troupe_error *error;
    troupe_result_release(job->alone);
    troupe_generate(engine, &job->request, &job->alone, &error);
    check(error);
}

static bool output_is_unchanged(struct job *job, const troupe_output *output)
{
    const troupe_output *alone = job->alone->choices[0];
    size_t first = job->tokens_seen;
    size_t count = output->token_count;
    job->tokens_seen += count;
    return memcmp(output->tokens, alone->tokens + first, count * sizeof(int32_t)) == 0 &&
           memcmp(output->logprobs, alone->logprobs + first, count * sizeof(float)) == 0;
}

static bool jobs_run_together(troupe_engine *engine, struct job *jobs)
{
    troupe_queue *queue;
    troupe_error *error;
    troupe_queue_open(engine, &queue, &error);
    check(error);
    /* 512 and 1,536 fit together at first and then outgrow the pool. In order of length, those that
     * start together would also finish together, and nobody would be preempted. */
    static const int order[PROMPTS] = {0, 2, 1, 3};
    for (int i = 0; i < PROMPTS; i++) {
        troupe_submit(queue, &jobs[order[i]].request, NULL, &error);
        check(error);
    }
    bool unchanged = true;
    for (int finished = 0; finished < PROMPTS;) {
        troupe_event *event;
        troupe_next(queue, -1, &event);
        check(event->error);
        if (event->kind == TROUPE_EVENT_OUTPUT)
            unchanged &= output_is_unchanged(event->user_data, event->output);
        finished += event->kind == TROUPE_EVENT_FINISHED;
        troupe_event_release(event);
    }
    troupe_queue_close(queue);
    return unchanged;
}

int main(int argc, char **argv)
{
    if (argc < 2 || (argc > 2 && strcmp(argv[2], "--random-weights") != 0)) {
        fprintf(stderr, "usage: full_pool MODEL_FOLDER [--random-weights]\n");
        return 2;
    }
    troupe_options options = {.size = sizeof options,
                              .model = argv[1],
                              .block_size = BLOCK_SIZE,
                              .random_weights = argc > 2};
    static struct job jobs[PROMPTS];

    troupe_engine *engine = engine_open(options, ROOMY_BLOCKS);
    for (size_t i = 0; i < ROUNDS * PROMPTS; i++)
        job_run_alone(engine, &jobs[i % PROMPTS], (i % PROMPTS + 1) * PROMPT_STEP);
    engine_close(engine, "in turn");

    engine = engine_open(options, TIGHT_BLOCKS);
    bool unchanged = jobs_run_together(engine, jobs);
    engine_close(engine, "at once");
    puts(unchanged ? "Every token and logprob is the same as alone." : "The answers changed.");
    for (int i = 0; i < PROMPTS; i++)
        troupe_result_release(jobs[i].alone);
    return !unchanged;
}

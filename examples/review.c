/* One model drafts an answer to each question, and another reviews it. If the reviewer rejects a
 * draft, it answers the question itself.
 *
 *   review DRAFTER_FOLDER REVIEWER_FOLDER QUESTION...
 *
 *   input ──▶ draft ──▶ review ──accepted──────────────────▶ output
 *                         └─────rejected──▶ rewrite ───────────┘ */
#include <stdio.h>
#include <string.h>
#include <troupe_pipeline.h>

enum {
    ANSWER_TOKENS = 40,
};

/* The stages share this, and only read it. An item's tag is the index of its question. */
struct job {
    troupe_engine *drafter;
    troupe_engine *reviewer;
    char **questions;
};

static void answer_ask(troupe_stage *stage, troupe_engine *engine, const char *question,
                       uint64_t tag)
{
    troupe_message message = {"user", question};
    troupe_request request = {.size = sizeof request,
                              .messages = &message,
                              .message_count = 1,
                              .max_tokens = ANSWER_TOKENS};
    troupe_stage_submit(stage, engine, &request, tag, NULL, 0);
}

static void answer_pass_on(void *job, troupe_stage *stage, const troupe_item *note,
                           const troupe_result *result)
{
    (void)job;
    troupe_stage_send(stage, NULL, note->tag, result->text, strlen(result->text));
}

static void draft(void *state, troupe_stage *stage, const troupe_item *question)
{
    const struct job *job = state;
    answer_ask(stage, job->drafter, question->data, question->tag);
}

static void review(void *state, troupe_stage *stage, const troupe_item *answer)
{
    const struct job *job = state;
    static const char *const verdicts[] = {"Yes", "No"};
    troupe_message messages[] = {{"user", job->questions[answer->tag]},
                                 {"assistant", answer->data},
                                 {"user", "Does that answer the question? Say Yes or No."}};
    troupe_request request = {.size = sizeof request,
                              .messages = messages,
                              .message_count = 3,
                              .one_of = verdicts,
                              .one_of_count = 2};
    /* The draft is the request's note, so it comes back with the verdict. */
    troupe_stage_submit(stage, job->reviewer, &request, answer->tag, answer->data,
                        answer->data_size);
}

static void verdict_follow(void *job, troupe_stage *stage, const troupe_item *answer,
                           const troupe_result *verdict)
{
    (void)job;
    const char *to = strcmp(verdict->text, "Yes") == 0 ? "output" : "rewrite";
    troupe_stage_send(stage, to, answer->tag, answer->data, answer->data_size);
}

static void rewrite(void *state, troupe_stage *stage, const troupe_item *answer)
{
    const struct job *job = state;
    answer_ask(stage, job->reviewer, job->questions[answer->tag], answer->tag);
}

static void answers_print(troupe_pipeline *pipeline, const struct job *job, int64_t timeout_ms)
{
    troupe_item *answer;
    while (troupe_pipeline_next(pipeline, timeout_ms, &answer) == TROUPE_OK) {
        printf("Q: %s\nA (%s): %s\n", job->questions[answer->tag],
               strcmp(answer->from, "review") == 0 ? "accepted" : "rewritten",
               (const char *)answer->data);
        troupe_item_release(answer);
    }
}

static troupe_status job_run(struct job *job, troupe_error **error)
{
    troupe_stage_options stages[] = {
        {.name = "draft", .on_item = draft, .on_result = answer_pass_on, .engines = &job->drafter},
        {.name = "review",
         .to = "output,rewrite",
         .on_item = review,
         .on_result = verdict_follow,
         .engines = &job->reviewer},
        {.name = "rewrite",
         .on_item = rewrite,
         .on_result = answer_pass_on,
         .engines = &job->reviewer},
    };
    for (int i = 0; i < 3; i++) {
        stages[i].size = sizeof *stages;
        stages[i].state = job;
        stages[i].engine_count = 1;
    }
    troupe_pipeline_options options = {.size = sizeof options, .stages = stages, .stage_count = 3};
    troupe_pipeline *pipeline;
    if (troupe_pipeline_open(&options, &pipeline, error) != TROUPE_OK)
        return (*error)->status;

    /* This thread both sends and reads, so it reads between attempts to send. */
    troupe_status status = TROUPE_OK;
    for (uint64_t i = 0; job->questions[i] && (status == TROUPE_OK || status == TROUPE_BUSY);) {
        const char *question = job->questions[i];
        status = troupe_pipeline_send(pipeline, NULL, i, question, strlen(question), 100, NULL);
        i += status == TROUPE_OK;
        answers_print(pipeline, job, 0);
    }
    (status == TROUPE_OK ? troupe_pipeline_drain : troupe_pipeline_abort)(pipeline);
    answers_print(pipeline, job, -1);
    return troupe_pipeline_close(pipeline, error);
}

static troupe_status model_open(const char *folder, troupe_engine **engine, troupe_error **error)
{
    /* The first engine must leave room on the device for the second. */
    troupe_options options = {.size = sizeof options, .model = folder, .memory_fraction = 0.4};
    return troupe_open(&options, engine, error);
}

int main(int argc, char **argv)
{
    if (argc < 4) {
        fprintf(stderr, "usage: review DRAFTER_FOLDER REVIEWER_FOLDER QUESTION...\n");
        return 2;
    }
    struct job job = {.questions = argv + 3};
    troupe_error *error;
    bool is_done = model_open(argv[1], &job.drafter, &error) == TROUPE_OK &&
                   model_open(argv[2], &job.reviewer, &error) == TROUPE_OK &&
                   job_run(&job, &error) == TROUPE_OK;
    if (!is_done)
        fprintf(stderr, "review: %s\n", error->message);
    troupe_error_release(error);
    troupe_close(job.reviewer);
    troupe_close(job.drafter);
    return !is_done;
}

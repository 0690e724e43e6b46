/* A host's mistakes: each gets an error that names it, and none hangs or leaks. */
#include "tests/pipeline/rig.h"

ENGINE_SUITE(refusal);

static void refusal_expect(troupe_pipeline_options options, troupe_status status, const char *field,
                           const char *words)
{
    troupe_pipeline *pipeline;
    troupe_error *error;
    cr_assert_eq(troupe_pipeline_open(&options, &pipeline, &error), status, "%s", words);
    cr_assert_null(pipeline);
    error_expect(error, status, field, words);
    cr_assert_eq(fixture.allocator.live, 0);
}

Test(refusal, a_wrong_stage_is_named_with_its_field)
{
    troupe_engine *const none[1] = {NULL};
    const struct {
        troupe_stage_options stage;
        const char *field;
        const char *words;
    } cases[] = {
        {STAGE(.on_item = forward), "name", "stage 1: give it a name"},
        {STAGE(.name = "a\"b", .on_item = forward), "name", "ASCII letters"},
        {STAGE(.name = letters('n', 32), .on_item = forward), "name", "1 to 31"},
        {STAGE(.name = "output", .on_item = forward), "name", "an end of the pipeline"},
        {STAGE(.name = "a", .on_item = forward), "name", "also named \"a\""},
        {STAGE(.name = "b"), "on_item", "needs on_item"},
        {STAGE(.name = "b", .on_item = forward, .to = "a"), "to", "stage \"b\": it sends to \"a\""},
        {STAGE(.name = "b", .on_item = forward, .to = "b"), "to", "cycle"},
        {STAGE(.name = "b", .on_item = forward, .to = "output,out"), "to", "\"out\", but no stage"},
        {STAGE(.name = "b", .on_item = forward, .to = "output,output"), "to", "twice"},
        {STAGE(.name = "b", .on_item = forward, .capacity = -1), "capacity", "limit is 65536"},
        {STAGE(.name = "b", .on_item = forward, .max_requests = -1), "max_requests", "limit"},
        {STAGE(.name = "b", .engine_count = 1), "engines", "engine 0 is NULL"},
        {STAGE(.name = "b", .engines = none, .engine_count = 1), "engines", "engine 0 is NULL"},
        {STAGE(.name = "b", .engine_count = 9), "engine_count", "limit is 8"},
        {{.name = "b", .on_item = forward}, "size", "sizeof(troupe_stage_options)"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        troupe_stage_options stages[] = {STAGE(.name = "a", .on_item = forward), cases[i].stage};
        refusal_expect(OPTIONS(stages), TROUPE_INVALID, cases[i].field, cases[i].words);
    }
}

Test(refusal, wrong_options_and_arguments_are_refused)
{
    troupe_stage_options stages[] = {STAGE(.name = "a", .on_item = forward)};
    refusal_expect((troupe_pipeline_options){0}, TROUPE_INVALID, "size", "troupe_pipeline_options");
    refusal_expect(rig_options((troupe_pipeline_options){0}), TROUPE_INVALID, "stages", "1 to 64");
    refusal_expect(OPTIONS(stages, .allocator = &(troupe_allocator){0}), TROUPE_INVALID,
                   "allocator", "both");
    refusal_expect(OPTIONS(stages, .trace_path = "/dev/null/trace"), TROUPE_NOT_FOUND, NULL,
                   "cannot write the trace");

    troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
    troupe_error *error;
    troupe_pipeline_send(pipeline, "b", 0, NULL, 0, 0, &error);
    error_expect(error, TROUPE_INVALID, "to", "no stage is named \"b\"");
    troupe_pipeline_send(pipeline, "a", 0, NULL, 1, 0, &error);
    error_expect(error, TROUPE_INVALID, "data", "NULL");
    troupe_pipeline_send(pipeline, "a", 0, "", SIZE_MAX, 0, &error);
    error_expect(error, TROUPE_INVALID, "data_size", "no object");
    troupe_pipeline_send(pipeline, "a", 0, NULL, 0, -1, &error);
    error_expect(error, TROUPE_INVALID, "timeout_ms", "0 or more");
    cr_assert_eq(troupe_pipeline_send(NULL, NULL, 0, NULL, 0, 0, NULL), TROUPE_INVALID);
    cr_assert_eq(troupe_pipeline_next(pipeline, 0, NULL), TROUPE_INVALID);
    cr_assert_eq(troupe_pipeline_close(NULL, NULL), TROUPE_OK);
    rig_finish(pipeline);
}

Test(refusal, longer_stage_options_work_only_if_their_padding_is_zero)
{
    struct {
        troupe_stage_options known;
        uint64_t padding;
    } stages[] = {{{sizeof *stages, .name = "a", .on_item = forward}, 0},
                  {{sizeof *stages, .name = "b", .on_item = forward}, 0}};
    troupe_pipeline_options options =
        rig_options((troupe_pipeline_options){.stages = &stages->known, .stage_count = 2});
    troupe_pipeline *pipeline = rig_open(options);
    cr_assert_eq(troupe_pipeline_send(pipeline, "b", 7, "x", 1, 0, NULL), TROUPE_OK);
    rig_expect(pipeline, 7, "x");
    rig_finish(pipeline);
    stages[1].padding = 1;
    refusal_expect(options, TROUPE_UNSUPPORTED, NULL, "Rebuild");
}

struct culprit {
    troupe_pipeline *pipeline;
    troupe_stage *stage;
    troupe_status statuses[3];
};

static void misbehave(void *state, troupe_stage *stage, const troupe_item *item)
{
    struct culprit *culprit = state;
    troupe_item *next;
    if (strcmp(item->data, "send") == 0) {
        troupe_stage_send(stage, "a", 0, NULL, 0);
    } else if (strcmp(item->data, "submit") == 0) {
        troupe_stage_submit(stage, NULL, &REQUEST(.prompt = "a"), 0, NULL, 0);
    } else if (strcmp(item->data, "fail") == 0) {
        troupe_stage_fail(stage, TROUPE_OK, NULL);
    } else {
        culprit->stage = stage;
        culprit->statuses[0] = troupe_pipeline_send(culprit->pipeline, NULL, 0, NULL, 0, 0, NULL);
        culprit->statuses[1] = troupe_pipeline_next(culprit->pipeline, -1, &next);
        culprit->statuses[2] = troupe_pipeline_close(culprit->pipeline, NULL);
        forward(NULL, stage, item);
    }
}

static troupe_pipeline *culprit_start(struct culprit *culprit, const char *deed)
{
    troupe_stage_options stages[] = {STAGE(.name = "a", .state = culprit, .on_item = misbehave)};
    culprit->pipeline = rig_open(OPTIONS(stages));
    rig_send(culprit->pipeline, 0, deed);
    return culprit->pipeline;
}

Test(refusal, a_stage_s_mistake_fails_the_pipeline)
{
    struct culprit culprit = {0};
    rig_finish_with(culprit_start(&culprit, "send"), TROUPE_INVALID, "to", "does not name");
    rig_finish_with(culprit_start(&culprit, "submit"), TROUPE_INVALID, "engines",
                    "not in its list");
    rig_finish_with(culprit_start(&culprit, "fail"), TROUPE_INVALID, NULL, "did not say why");
}

Test(refusal, calls_from_the_wrong_thread_are_refused)
{
    struct culprit culprit = {0};
    rig_expect(culprit_start(&culprit, "wait"), 0, "wait");
    for (size_t i = 0; i < COUNT_OF(culprit.statuses); i++)
        cr_assert_eq(culprit.statuses[i], TROUPE_INVALID);
    cr_assert_not(troupe_stage_send(culprit.stage, NULL, 0, NULL, 0));
    rig_finish_with(culprit.pipeline, TROUPE_INVALID, NULL, "from outside its functions");
}

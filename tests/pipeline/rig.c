/* Builds pipelines for tests, and checks their output. */
#include "tests/pipeline/rig.h"

#include <unistd.h>

troupe_pipeline_options rig_options(troupe_pipeline_options options)
{
    if (!fixture.allocator.allocator.context)
        test_allocator_init(&fixture.allocator, 0);
    options.size = sizeof options;
    options.allocator = options.allocator ? options.allocator : &fixture.allocator.allocator;
    return options;
}

troupe_pipeline *rig_open(troupe_pipeline_options options)
{
    troupe_pipeline *pipeline;
    troupe_error *error;
    cr_assert_eq(troupe_pipeline_open(&options, &pipeline, &error), TROUPE_OK, "%s",
                 error->message);
    return pipeline;
}

void rig_send(troupe_pipeline *pipeline, uint64_t tag, const char *text)
{
    troupe_error *error;
    cr_assert_eq(troupe_pipeline_send(pipeline, NULL, tag, text, strlen(text), TIMEOUT_MS, &error),
                 TROUPE_OK, "%s", error->message);
}

troupe_item *rig_next(troupe_pipeline *pipeline)
{
    troupe_item *item;
    cr_assert_eq(troupe_pipeline_next(pipeline, TIMEOUT_MS, &item), TROUPE_OK);
    return item;
}

void rig_expect(troupe_pipeline *pipeline, uint64_t tag, const char *text)
{
    troupe_item *item = rig_next(pipeline);
    cr_assert_eq(item->tag, tag);
    cr_assert_str_eq(item->data, text);
    troupe_item_release(item);
}

static void stop_expect(troupe_pipeline *pipeline)
{
    troupe_item *item;
    cr_assert_eq(troupe_pipeline_next(pipeline, TIMEOUT_MS, &item), TROUPE_STOPPED);
    cr_assert_null(item);
}

void rig_finish(troupe_pipeline *pipeline)
{
    troupe_pipeline_drain(pipeline);
    stop_expect(pipeline);
    troupe_error *error;
    cr_assert_eq(troupe_pipeline_close(pipeline, &error), TROUPE_OK, "%s", error->message);
    fixture_close();
}

void rig_finish_with(troupe_pipeline *pipeline, troupe_status status, const char *field,
                     const char *words)
{
    stop_expect(pipeline);
    troupe_error *error;
    cr_assert_eq(troupe_pipeline_close(pipeline, &error), status);
    error_expect(error, status, field, words);
    fixture_close();
}

void rig_await(const atomic_uint *count, unsigned least)
{
    for (int waited_ms = 0; *count < least; waited_ms++) {
        cr_assert_lt(waited_ms, TIMEOUT_MS, "the count is %u, and not %u", *count, least);
        usleep(1000);
    }
}

void rig_pause(void)
{
    usleep(PAUSE_MS * 1000);
}

void forward(void *calls, troupe_stage *stage, const troupe_item *item)
{
    troupe_stage_send(stage, NULL, item->tag, item->data, item->data_size);
    if (calls)
        ++*(atomic_uint *)calls;
}

/* A pipeline's trace is JSON, with a track for each stage and an arrow for each item. */
#include <jansson.h>
#include <stdio.h>

#include "tests/pipeline/rig.h"

ENGINE_SUITE(trace);

static bool has(const json_t *object, const char *key, const char *text)
{
    const char *value = json_string_value(json_object_get(object, key));
    return value && strcmp(value, text) == 0;
}

static json_int_t tag_of(const json_t *event)
{
    return json_integer_value(json_object_get(json_object_get(event, "args"), "tag"));
}

/* The number of events at which the arrow from `start` arrives, with its tag and on another track.
 */
static int arrivals_count(const json_t *events, const json_t *start)
{
    int count = 0;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        count += json_object_get(event, "flow_in") && has(event, "name", "on_item") &&
                 has(event, "bind_id", json_string_value(json_object_get(start, "bind_id"))) &&
                 tag_of(event) == tag_of(start) &&
                 !json_equal(json_object_get(event, "tid"), json_object_get(start, "tid"));
    }
    return count;
}

Test(trace, each_item_is_an_arrow_between_two_named_tracks)
{
    fixture.folder = folder_create();
    char path[sizeof fixture.folder.text + 16];
    snprintf(path, sizeof path, "%s/trace.json", fixture.folder.text);
    troupe_stage_options stages[] = {STAGE(.name = "a", .on_item = forward),
                                     STAGE(.name = "b", .on_item = forward),
                                     STAGE(.name = "c", .on_item = forward)};
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages, .trace_path = path));
    for (uint64_t tag = 1; tag <= 3; tag++) {
        rig_send(pipeline, tag, "item");
        rig_expect(pipeline, tag, "item");
    }
    rig_finish(pipeline);

    json_t *events = json_load_file(path, 0, NULL);
    int tracks = 0;
    int arrows = 0;
    int depths = 0;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        tracks += has(event, "name", "thread_name");
        depths += has(event, "name", "a > b");
        arrows += json_object_get(event, "flow_out") && arrivals_count(events, event) == 1;
    }
    json_decref(events);
    cr_assert(tracks == 3 && arrows == 6 && depths == 6, "%d, %d, %d", tracks, arrows, depths);
}

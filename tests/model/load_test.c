/* Loading, on a device that only records the weights that it is given. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/model/fixture.h"
#include "tests/support/test_allocator.h"

TestSuite(load, .timeout = 60, .fini = fixture_reset);

struct recorder {
    struct device device;
    struct weight_source weights[256];
    size_t weight_count;
    size_t capacity; /* loads fail beyond this many */
};

static bool weight_load(struct device *device, weight_id id, const struct weight_source *source,
                        struct error *error)
{
    struct recorder *recorder = (struct recorder *)device;
    if (recorder->weight_count == recorder->capacity)
        return error_set(error, TROUPE_NO_MEMORY, "the device is full");
    cr_assert_eq(id, recorder->weight_count);
    recorder->weights[recorder->weight_count++] = *source;
    return true;
}

static const struct device_ops recorder_ops = {.weight_load = weight_load};

static struct recorder recorder;
static struct error error;

static bool load(struct model *opened, size_t capacity, struct progress progress)
{
    recorder =
        (struct recorder){{&recorder_ops, .info = {.dtype = DTYPE_FLOAT16}}, .capacity = capacity};
    return model_load(opened, &recorder.device, progress, &error);
}

static void expect_loaded(struct tiny_model shape, bool random_weights)
{
    fixture_create(shape);
    expect_opened(random_weights);
    cr_assert(load(model, 256, (struct progress){0}), "%s", error.message);
}

Test(load, a_tied_head_is_loaded_once)
{
    expect_loaded((struct tiny_model){.layers = 1}, false);
    cr_assert_eq(recorder.weight_count, 9);
    expect_loaded((struct tiny_model){.layers = 1, .tied_head = true}, false);
    cr_assert_eq(recorder.weight_count, 8);
}

Test(load, a_merged_weight_comes_with_every_part_and_bias)
{
    expect_loaded((struct tiny_model){.head_size = 16, .biases = true, .shards = 2}, false);
    const struct weight_source *qkv = &recorder.weights[2];
    cr_assert(qkv->kind == WEIGHT_MATRIX && qkv->part_count == 3 && qkv->has_bias);
    for (size_t i = 0; i < 3; i++) {
        uint32_t outputs = i == 0 ? 64 : 32;
        cr_assert(qkv->parts[i].data && qkv->biases[i].data);
        cr_assert(qkv->parts[i].rows == outputs && qkv->parts[i].columns == 32);
        cr_assert(qkv->biases[i].rows == 1 && qkv->biases[i].columns == outputs);
    }
}

Test(load, size_counts_the_format_that_the_device_will_hold)
{
    fixture_create((struct tiny_model){.layers = 1, .vocabulary = 300});
    const uint64_t table = 300 * 32;
    const uint64_t all = 2 * table + (32 + 16 + 16 + 32 + 3 * 48) * 32 + 3 * 32;
    struct device_info copying = {.dtype = DTYPE_FLOAT16};
    struct device_info mapping = {.dtype = DTYPE_FLOAT16, .maps_weights = true};

    expect_opened(false);
    struct model_size size = model_size(model, &copying);
    const uint64_t padded = (2 * 320 + 5 * 64) * 64 + 3 * 32; /* to 64 on each side of a matrix */
    cr_assert(size.parameters == all && size.bytes == 2 * padded);
    cr_assert(size.step_parameters == all - table && size.step_bytes == 2 * (all - table));
    cr_assert_eq(model_size(model, &mapping).bytes, 4 * all);

    fixture_patch("config.json", "'tie_word_embeddings': true");
    expect_opened(true);
    size = model_size(model, &mapping);
    cr_assert(size.bytes == 2 * (all - table) && size.step_bytes == size.bytes);
}

Test(load, random_weights_are_distinct_and_keep_the_variance_of_activations)
{
    expect_loaded((struct tiny_model){.layers = 40}, true);
    double residual_variance = 0;
    for (size_t i = 0; i < recorder.weight_count; i++) {
        const struct weight_source *source = &recorder.weights[i];
        const struct tensor *tensor = source->parts;
        cr_assert(!tensor->data && tensor->spread > 0);
        for (size_t j = 0; j < i; j++)
            cr_assert_neq(tensor->seed, recorder.weights[j].parts[0].seed);
        double gain = tensor->spread * tensor->spread / 3 * (double)tensor->columns;
        if (source->kind == WEIGHT_VECTOR)
            cr_assert_eq(tensor->center, 1);
        else if (source->kind == WEIGHT_MATRIX && source->part_count == 1 && tensor->rows == 32)
            residual_variance += gain;
        else
            cr_assert(fabs(gain - 1) < 1e-5);
    }
    cr_assert(fabs(residual_variance - 1) < 1e-5);
}

Test(load, random_weights_take_the_format_that_the_config_names)
{
    fixture_create((struct tiny_model){.layers = 1});
    fixture_patch("config.json",
                  "'quantization_config': {'quant_method': 'awq', 'group_size': 16}");
    expect_opened(true);
    cr_assert(load(model, 256, (struct progress){0}), "%s", error.message);
    const struct tensor *up = &recorder.weights[5].parts[1];
    cr_assert(up->quantized.packing == PACKING_AWQ && !up->quantized.codes);
    cr_assert(up->quantized.rows == 48 && quantized_group_count(&up->quantized) == 2);
    cr_assert(up->quantized.seed == up->seed && up->quantized.spread == up->spread);
    cr_assert_eq(recorder.weights[8].parts[0].quantized.packing, PACKING_NONE, "the head");

    fixture_patch("config.json", "'quantization_config': {'quant_method': 'fp8'}");
    expect_opened(true);
    cr_assert(load(model, 256, (struct progress){0}), "%s", error.message);
    for (size_t i = 0; i < recorder.weight_count; i++) {
        const struct weight_source *source = &recorder.weights[i];
        cr_assert_eq(source->rounds_to_fp8, i > 0 && i < 8 && source->kind != WEIGHT_VECTOR);
    }
}

struct watcher {
    unsigned calls;
    unsigned cancel_at;
    uint64_t done;
    uint64_t total;
};

static bool watch(void *context, const char *phase, uint64_t done, uint64_t total)
{
    struct watcher *watcher = context;
    cr_assert(*phase && done <= total && (watcher->calls == 0 ? done == 0 : done > watcher->done));
    watcher->done = done;
    watcher->total = total;
    return ++watcher->calls != watcher->cancel_at;
}

Test(load, progress_runs_to_its_total_and_can_cancel_at_every_report)
{
    fixture_create((struct tiny_model){.tied_head = true});
    expect_opened(false);
    struct watcher whole = {0};
    cr_assert(load(model, 256, (struct progress){watch, &whole}));
    cr_assert(whole.done == whole.total && whole.calls == recorder.weight_count + 1);

    for (unsigned at = 1; at <= whole.calls; at++) {
        struct watcher watcher = {.cancel_at = at};
        cr_assert_not(load(model, 256, (struct progress){watch, &watcher}));
        cr_assert(error.status == TROUPE_CANCELLED && recorder.weight_count == at - 1);
    }
}

Test(load, a_failure_on_the_device_keeps_its_cause_and_names_the_weight)
{
    fixture_create((struct tiny_model){0});
    expect_opened(false);
    cr_assert_not(load(model, 9, (struct progress){0}));
    cr_assert_eq(error.status, TROUPE_NO_MEMORY);
    cr_assert_str_eq(error.message, "loading model.layers.1.self_attn.o_proj: the device is full");
    cr_assert_not(load(model, 14, (struct progress){0}));
    cr_assert_str_eq(error.message, "loading lm_head: the device is full");
}

Test(load, any_one_allocation_may_fail)
{
    fixture_create((struct tiny_model){.layers = 40, .shards = 3});
    bool has_failed = true;
    for (size_t fail_at = 1; has_failed; fail_at++) {
        struct test_allocator failing;
        test_allocator_init(&failing, fail_at);
        struct model *opened = model_open(folder.text, NULL, false, &failing.allocator, &error);
        bool is_loaded = opened && load(opened, 256, (struct progress){0});
        model_close(opened);
        has_failed = test_allocator_has_failed(&failing);
        cr_assert_eq(is_loaded, !has_failed, "allocation %zu: %s", fail_at, error.message);
        cr_assert(is_loaded || error.status == TROUPE_NO_MEMORY);
        cr_assert_eq(failing.live, 0);
    }
}

/* A token's bits depend on the tokens before it, and on nothing about how the work was cut. */
#include <math.h>

#include "runtime/integer.h"
#include "tests/kernels/designs.h"
#include "tests/kernels/format.h"
#include "tests/kernels/sequences.h"

enum {
    CPU_SEQUENCES = 7,
};

struct variant {
    struct schedule schedule;
    uint32_t block_size; /* if this or the next two are set, the device is opened again */
    uint32_t threads;
    uint32_t step_tokens;
};

static const struct variant variants[] = {
    {{"single tokens, alone", 1, 1, 1}, .block_size = 0},
    {{"single tokens, together", 1, UINT32_MAX, 1}, .block_size = 0},
    {{"mixed, with few samples", 0, UINT32_MAX, 7}, .block_size = 0},
    {{"mixed, block 4, 5 threads, steps of 96", 0, UINT32_MAX, 1}, 4, 5, 96},
    {{"chunks of 61, block 256, 1 thread", 61, 3, 1}, 256, 1, 200},
    {{"chunks of 5, block 8, 3 threads", 5, UINT32_MAX, 2}, 8, 3, 512},
};

static void sequences_compare(const struct toy *toy, const struct sequences *expected,
                              const struct sequences *got, struct schedule schedule)
{
    uint32_t differing = 0;
    uint32_t first_slot = 0;
    uint32_t first_at = 0;
    for (uint32_t slot = 0; slot < got->count; slot++) {
        for (uint32_t at = 0; at < got->lengths[slot]; at += schedule.sample_every) {
            if (results_identical(&expected->results[slot][at], &got->results[slot][at],
                                  SEQUENCE_TOP_LOGPROBS))
                continue;
            if (differing++ == 0) {
                first_slot = slot;
                first_at = at;
            }
        }
    }
    const struct plan_result *want = &expected->results[first_slot][first_at];
    const struct plan_result *have = &got->results[first_slot][first_at];
    cr_expect(differing == 0,
              "%s, %s: %u results differ from a whole prefill's. The first is at position %u of %u "
              "in sequence %u: token %d at %.9g and the top at %.9g, against %d, %.9g and %.9g",
              toy->design.name, schedule.name, differing, first_at, got->lengths[first_slot],
              first_slot, have->token, have->logprob, have->top[0].logprob, want->token,
              want->logprob, want->top[0].logprob);
}

static void design_check(const struct target *target, const struct toy_design *design)
{
    struct toy *toy = harness_toy(target, design);
    uint32_t count = target_is_gpu(target) ? MAX_SEQUENCES : CPU_SEQUENCES;
    struct sequences whole = sequences_new(target, toy, count);
    struct sequences cut = sequences_new(target, toy, count);
    struct harness_options options = {
        .max_context = whole.lengths[0],
        .max_batch = count,
        .step_tokens = MAX(whole.lengths[0], count),
    };
    struct harness harness;
    harness_open(&harness, target, toy, options);
    sequences_run(&whole, &harness, (struct schedule){"whole", UINT32_MAX, 1, 1});

    for (const struct variant *variant = variants; variant < variants + COUNT_OF(variants);
         variant++) {
        if (variant->block_size) {
            harness_close(&harness);
            options.max_context += 300;
            options.block_size = variant->block_size;
            options.threads = variant->threads;
            options.step_tokens = variant->step_tokens;
            harness_open(&harness, target, toy, options);
        }
        if (!design->format) /* a weight format does not affect the KV cache */
            harness_poison(&harness);
        /* One sequence is enough to decode alone. */
        cut.count = variant->schedule.batch == 1 ? 1 : count;
        sequences_run(&cut, &harness, variant->schedule);
        sequences_compare(toy, &whole, &cut, variant->schedule);
    }
    harness_close(&harness);
    cut.count = count;
    sequences_free(&cut);
    sequences_free(&whole);
    toy_free(toy);
}

TARGET_TEST(bits_ignore_batch_chunk_block_size_and_threads)
{
    target_check_designs(target, design_check, toy_designs, toy_design_count);
}

static void format_check(const struct target *target, size_t index)
{
    struct toy_design design = format_design(&toy_formats[index]);
    design_check(target, &design);
}

TARGET_TEST(quantized_weights_keep_their_bits_in_any_batch)
{
    target_check_each(target, format_check, 0, toy_format_count);
}

TARGET_TEST(quantized_kv_keeps_its_bits_in_any_batch_and_block)
{
    target_check_designs(target, design_check, toy_fp8_kv_designs, toy_fp8_kv_design_count);
}

TARGET_TEST(attention_variants_keep_their_bits)
{
    target_check_designs(target, design_check, toy_attention_designs, toy_attention_design_count);
}

static void fp8_kv_check(const struct target *target, const struct toy_design *plain)
{
    struct toy_design design = *plain;
    design.kv_is_fp8 = true;
    design_check(target, &design);
}

TARGET_TEST(attention_variants_in_fp8_keep_their_bits)
{
    target_check_designs(target, fp8_kv_check, toy_attention_designs, toy_attention_design_count);
}

OWN_KERNELS_TEST(dense_activations_post_norms_and_caps_keep_their_bits)
{
    target_check_designs(target, design_check, toy_dense_designs, toy_dense_design_count);
}

TARGET_TEST(experts_of_each_routing_keep_their_bits)
{
    target_check_designs(target, design_check, toy_expert_designs, toy_expert_design_count);
}

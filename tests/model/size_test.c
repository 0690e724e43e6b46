/* The bytes and flops of a model with experts, which a token reads only a few of. */
#include "tests/model/fixture.h"

TestSuite(size, .timeout = 60, .fini = fixture_reset);

enum {
    LAYERS = 2,
    HIDDEN = 32,
    WIDTH = 160, /* of an expert, which a GPU pads to 192, or as quantized inputs to 256 */
    EXPERTS = 6,
    PICKS = 2,
    TABLE = 300 * HIDDEN,
    EXPERT = 3 * WIDTH * HIDDEN,
    ATTENTION = (32 + 16 + 16 + 32) * HIDDEN,
    ROUTER = EXPERTS * HIDDEN,
    /* All that a token multiplies by, except the experts. */
    SHARED = LAYERS * (ATTENTION + ROUTER + 2 * HIDDEN) + HIDDEN + TABLE,
    /* All but the experts, once a GPU has padded each side of a matrix to a multiple of 64. */
    PADDED_PLAIN = 2 * 320 * 64 + LAYERS * (3 * 64 * 64 + 2 * HIDDEN) + HIDDEN,
};

static const struct device_info cpu = {.dtype = DTYPE_FLOAT16, .maps_weights = true};
static const struct device_info gpu = {.dtype = DTYPE_FLOAT16};

static void mixtral_open(const char *changes)
{
    fixture_create((struct tiny_model){.mlp = WIDTH, .vocabulary = 300});
    fixture_patch("config.json", "'architectures': ['MixtralForCausalLM'], 'model_type': "
                                 "'mixtral', 'num_local_experts': 6, 'num_experts_per_tok': 2");
    fixture_patch("config.json", changes);
    expect_opened(true);
}

Test(size, a_token_counts_only_the_experts_that_it_picks)
{
    mixtral_open("");
    struct model_size size = model_size(model, &gpu);
    cr_expect_eq(size.parameters, TABLE + SHARED + LAYERS * EXPERTS * EXPERT);
    cr_expect_eq(model_size(model, &cpu).bytes, 2 * size.parameters);
    cr_expect_eq(size.bytes, 2 * (PADDED_PLAIN + LAYERS * EXPERTS * 3 * 192 * 64));
    cr_expect_eq(size.step_parameters, SHARED + LAYERS * PICKS * EXPERT);
    cr_expect_eq(size.step_bytes, 2 * size.step_parameters);
    cr_expect_eq(size.expert_bytes, 2 * EXPERT);
    cr_expect_eq(model_flops(model).token, 2 * LAYERS * (ATTENTION + ROUTER + PICKS * EXPERT));
}

Test(size, mxfp4_takes_17_bytes_for_32_weights_of_an_expert)
{
    mixtral_open("'quantization_config': {'quant_method': 'mxfp4'}");
    const uint64_t plain_bytes = 2 * (TABLE + SHARED);
    const uint64_t padded_expert = 2 * 192 * 128 + 64 * 256;
    cr_expect_eq(model_size(model, &cpu).bytes, plain_bytes + LAYERS * EXPERTS * EXPERT / 32 * 17);
    struct model_size size = model_size(model, &gpu);
    cr_expect_eq(size.bytes, 2 * PADDED_PLAIN + padded_expert * LAYERS * EXPERTS / 32 * 17);
    cr_expect_eq(size.expert_bytes, EXPERT / 32 * 17);
    cr_expect_eq(size.scratch_bytes, 0);
}

Test(size, rounding_to_fp8_covers_experts_and_no_router)
{
    mixtral_open("");
    uint64_t foreseen = model_size(model, &cpu).rounded_bytes;
    cr_assert(model_round_to_fp8(model, &(struct error){0}));
    const uint64_t rows = 32 + 16 + 16 + 32 + EXPERTS * (2 * WIDTH + HIDDEN);
    const uint64_t rounded = LAYERS * (ATTENTION + EXPERTS * EXPERT);
    struct model_size size = model_size(model, &cpu);
    cr_expect_eq(size.bytes, 2 * size.parameters - rounded + rows * LAYERS * sizeof(float));
    cr_expect_eq(size.bytes, foreseen);
}

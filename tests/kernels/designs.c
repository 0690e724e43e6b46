/* A design starts with its name, hidden size, heads, KV heads, head size, MLP width, vocabulary,
 * stored format, and its lengths on a CPU and on a GPU. */
#include "tests/kernels/designs.h"

#include "runtime/integer.h"

const struct toy_design toy_designs[] = {
    {"head 8, ratio 2", 64, 8, 4, 8, 172, 301, DTYPE_FLOAT32, 530, 1100, .qkv_bias = false},
    {"head 128, MHA", 128, 2, 2, 128, 128, 256, DTYPE_FLOAT16, 260, 3100, .qkv_bias = false},
    {"head 64, ratio 3", 64, 6, 2, 64, 128, 256, DTYPE_BFLOAT16, 290, 1300, .qkv_bias = true},
    {"head 128, ratio 7", 64, 7, 1, 128, 64, 200, DTYPE_BFLOAT16, 130, 1100, .qkv_bias = true},
    {"head 64, ratio 8", 96, 8, 1, 64, 96, 256, DTYPE_FLOAT16, 67, 600, .tied_head = true},
    {"head 80, biases", 75, 2, 2, 80, 101, 99, DTYPE_BFLOAT16, 270, 600, .qkv_bias = true,
     .other_biases = true},
    {"head 128, norms, windows", 64, 4, 1, 128, 64, 200, DTYPE_BFLOAT16, 580, 1900,
     .head_norms = true, .windows = {300, 2}},
    {"head 64, windows", 64, 1, 1, 64, 64, 200, DTYPE_FLOAT16, 300, 1700, .windows = {1, 37}},
    {"head 40, norms, a window", 48, 2, 1, 40, 64, 99, DTYPE_FLOAT16, 290, 600, .qkv_bias = true,
     .head_norms = true, .windows = {0, 256}},
    {"scales, a layer without RoPE", 72, 3, 1, 64, 80, 99, DTYPE_BFLOAT16, 70, 600,
     .other_biases = true, .is_scaled = true, .skips_rope = true},
    {"wide", 1576, 2, 1, 64, 40, 64, DTYPE_FLOAT16, 19, 140, .other_biases = true},
    {"vocabulary 32,001", 32, 1, 1, 64, 808, 32001, DTYPE_BFLOAT16, 15, 70, .qkv_bias = false},
};
const size_t toy_design_count = COUNT_OF(toy_designs);

const struct toy_design toy_fp8_kv_designs[] = {
    {"FP8 KV, head 64, ratio 3", 32, 6, 2, 64, 32, 64, DTYPE_BFLOAT16, 20, 1300, .qkv_bias = true,
     .kv_is_fp8 = true},
    {"FP8 KV, head 128, ratio 7", 32, 7, 1, 128, 32, 64, DTYPE_FLOAT16, 5, 1100, .kv_is_fp8 = true},
    {"FP8 KV, head 128, norms, windows", 32, 1, 1, 128, 32, 64, DTYPE_BFLOAT16, 35, 1900,
     .head_norms = true, .windows = {300, 2}, .kv_is_fp8 = true},
    {"FP8 KV, head 24, a window", 24, 2, 2, 24, 24, 64, DTYPE_FLOAT16, 270, 600, .windows = {0, 37},
     .kv_is_fp8 = true},
};
const size_t toy_fp8_kv_design_count = COUNT_OF(toy_fp8_kv_designs);

const struct toy_design toy_attention_designs[] = {
    {"head 96, MHA, a scaled table", 48, 2, 2, 96, 32, 64, DTYPE_BFLOAT16, 35, 1100,
     .windows = {0, 300}, .score_gain = 0.5F, .rope_scale = 1.25F},
    {"head 256, ratio 2, capped scores", 48, 2, 1, 256, 32, 64, DTYPE_FLOAT16, 35, 1100,
     .windows = {290, 0}, .head_norms = true, .score_cap = 2},
    {"heads 256 and 512, keys as values", 32, 4, 2, 256, 32, 64, DTYPE_BFLOAT16, 20, 530,
     .windows = {17, 0}, .score_gain = 0.75F, .head_norms = true, .second_heads = {8, 1, 512},
     .ropes = {{.normalizes_values = true}, {.values_are_keys = true, .normalizes_values = true}}},
    {"heads 512 and 96, sinks, partial RoPE", 32, 2, 2, 512, 32, 64, DTYPE_FLOAT16, 20, 600,
     .windows = {270, 0}, .second_heads = {3, 1, 96}, .sinks = true, .rope_width = 48},
    {"head 64, ratio 8, sinks", 48, 8, 1, 64, 32, 64, DTYPE_BFLOAT16, 35, 1100, .qkv_bias = true,
     .windows = {128, 0}, .score_gain = 0.5F, .sinks = true, .rope_scale = 1.35F},
    {"head 128, ratio 12, partial RoPE, query gain", 32, 12, 1, 128, 32, 64, DTYPE_FLOAT16, 20, 530,
     .qkv_bias = true, .windows = {0, 40}, .score_gain = 0.5F, .head_norms = true, .rope_width = 64,
     .ropes = {{.query_gain = 0.3F, .gain_period = 7}, {.query_gain = 0.3F, .gain_period = 16}}},
    {"heads 24 and 40, every variant", 24, 2, 1, 24, 24, 64, DTYPE_FLOAT16, 270, 600,
     .qkv_bias = true, .windows = {37, 0}, .second_heads = {2, 2, 40}, .sinks = true,
     .score_cap = 3, .rope_width = 10, .rope_scale = 0.8F,
     .ropes = {{.values_are_keys = true}, {false, true, 0.2F, 100}}},
};
const size_t toy_attention_design_count = COUNT_OF(toy_attention_designs);

const struct toy_design toy_dense_designs[] = {
    {"GELU, post-norms, capped logits", 128, 2, 1, 64, 192, 200, DTYPE_BFLOAT16, 20, 300,
     .score_gain = 0.5F, .is_scaled = true, .activation = ACTIVATION_GELU_TANH, .post_norms = true,
     .logit_cap = 2},
    {"odd widths, GELU, post-norms", 75, 2, 1, 64, 101, 99, DTYPE_FLOAT16, 20, 300,
     .other_biases = true, .score_gain = 0.5F, .activation = ACTIVATION_GELU_TANH,
     .post_norms = true},
    {"clamped SiLU, capped logits", 72, 2, 1, 64, 136, 5003, DTYPE_FLOAT16, 20, 70,
     .other_biases = true, .score_gain = 0.5F, .activation = ACTIVATION_CLAMPED_SILU,
     .logit_cap = 6},
};
const size_t toy_dense_design_count = COUNT_OF(toy_dense_designs);

/* A routing is its experts, picks, scoring, whether it normalizes, its groups and the best. */
const struct toy_design toy_expert_designs[] = {
    {"2 of 8, normalized", 128, 2, 1, 64, 0, 64, DTYPE_BFLOAT16, 20, 700, .score_gain = 0.5F,
     .experts = {{8, 2, SCORING_SOFTMAX, .normalizes = true}, .width = 64}},
    {"1 of 3, not normalized, odd widths", 75, 2, 1, 64, 0, 64, DTYPE_FLOAT16, 20, 300,
     .score_gain = 0.5F, .is_scaled = true,
     .experts = {{3, 1, SCORING_SOFTMAX, .normalizes = false}, 37, .biases = true}},
    {"4 of 32, biases, clamped SiLU", 96, 2, 1, 64, 0, 64, DTYPE_BFLOAT16, 20, 130,
     .score_gain = 0.5F, .activation = ACTIVATION_CLAMPED_SILU,
     .experts =
         {{32, 4, SCORING_SOFTMAX, .normalizes = true}, 40, .router_bias = true, .biases = true}},
    {"3 of 24 in groups, a shared expert", 72, 2, 1, 64, 40, 64, DTYPE_FLOAT16, 20, 130,
     .score_gain = 0.5F,
     .experts =
         {{24, 3, SCORING_SIGMOID, true, 4, 2}, 24, 2.5F, .choice_bias = true, .keeps_mlp = true}},
    {"all of 5, sigmoid, after a dense layer", 40, 2, 1, 64, 48, 64, DTYPE_FLOAT16, 20, 130,
     .score_gain = 0.5F,
     .experts = {{5, 5, SCORING_SIGMOID, false, 1, 1}, 24, .skips = {true, false}}},
    {"3 of 12 beside an MLP, post-norms", 88, 2, 1, 64, 56, 64, DTYPE_BFLOAT16, 20, 130,
     .score_gain = 0.5F, .activation = ACTIVATION_GELU_TANH, .post_norms = true, .logit_cap = 4,
     .experts =
         {{12, 3, SCORING_SOFTMAX, .normalizes = true}, 88, .own_scales = true, .keeps_mlp = true}},
    {"8 of 160, before a dense layer", 32, 2, 1, 64, 32, 200, DTYPE_BFLOAT16, 20, 130,
     .score_gain = 0.25F,
     .experts = {{160, 8, SCORING_SIGMOID, .normalizes = true},
                 16,
                 .choice_bias = true,
                 .skips = {false, true}}},
};
const size_t toy_expert_design_count = COUNT_OF(toy_expert_designs);

/* The toys that the tests of whole models run. */
#pragma once

#include "tests/kernels/toy.h"

/* Between them: MHA and GQA ratios, head sizes, odd widths, biases, windows and stored formats. */
extern const struct toy_design toy_designs[];
extern const size_t toy_design_count;
extern const struct toy_design toy_fp8_kv_designs[];
extern const size_t toy_fp8_kv_design_count;
/* Wide heads, heads that differ by layer, sinks, capped scores and the variants of RoPE. */
extern const struct toy_design toy_attention_designs[];
extern const size_t toy_attention_design_count;
/* Each activation, post-norms and capped logits. */
extern const struct toy_design toy_dense_designs[];
extern const size_t toy_dense_design_count;
/* Each routing, and each way to join the experts' results to the residual. */
extern const struct toy_design toy_expert_designs[];
extern const size_t toy_expert_design_count;

/* Compiles every inner loop for the including file's instruction set, and defines its table. */
#pragma once

#include "kernels/cpu/simd/fp8.h"
#include "kernels/cpu/simd/gemm.h"
#include "kernels/cpu/simd/probe.h"
#include "kernels/cpu/simd/row.h"
#include "kernels/cpu/simd/segment.h"
#include "kernels/cpu/simd/slab.h"

const struct simd SIMD_TABLE = {
    .title = SIMD_TITLE,
    .lanes = LANES,
    .multiply = gemm_multiply,
    .multiply_packed = slab_multiply,
#ifdef SIMD_HAS_PAIRS
    .round_to_pairs = row_round_to_pairs,
#endif
    .attend = segment_attend,
    .merge = segment_merge,
    .encode_fp8 = fp8_encode,
    .encode_fp8_fitted = fp8_encode_fitted,
    .decode_fp8 = fp8_decode,
    .decode_fp8_panel = fp8_decode_panel,
    .widen = row_widen,
    .normalize = row_normalize,
    .add = row_add,
    .scale = row_scale,
    .rotate = row_rotate,
    .gate = row_gate,
    .soft_cap = row_soft_cap,
    .maximum = row_maximum,
    .exp_sum = row_exp_sum,
    .all_finite = row_all_finite,
    .find = row_find,
    .apply_temperature = row_apply_temperature,
    .probe_read = probe_read,
    .probe_multiply = probe_multiply,
};

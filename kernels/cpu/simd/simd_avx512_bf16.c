/* The inner loops for AVX-512 with its bfloat16 dot product, which does twice the work of a fused
 * multiply-add. */
#include "kernels/cpu/simd/simd.h"

#ifdef __x86_64__
#define SIMD_TABLE simd_avx512_bf16
#define SIMD_TITLE "AVX-512 BF16"
#define SIMD_TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,fma")))
#define SIMD_HAS_PAIRS
#include "kernels/cpu/simd/avx512.h"

SIMD_INLINE vec vec_round_to_pairs(vec first, vec second)
{
    return (vec)_mm512_cvtne2ps_pbh(second, first);
}

SIMD_INLINE vec vec_dot_pairs(vec a, vec b, vec c)
{
    return _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b);
}

#include "kernels/cpu/simd/table.h"
#endif

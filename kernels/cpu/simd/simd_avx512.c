/* The inner loops for AVX-512. */
#include "kernels/cpu/simd/simd.h"

#ifdef __x86_64__
#define SIMD_TABLE simd_avx512
#define SIMD_TITLE "AVX-512"
#define SIMD_TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma")))
#include "kernels/cpu/simd/avx512.h"
#include "kernels/cpu/simd/table.h"
#endif

/* wgmma for 64 channels by any multiple of 16 rows, up to 256. Each warp has one strip, and gets
 * the bits that mma would give it.
 *
 * Every size takes the same array of sums, and uses its first ROWS / 8. So a kernel can choose the
 * size for each tile, and still have one epilogue. */
#pragma once

#include "kernels/cuda/hopper.cuh"

constexpr int WGMMA_MAX_ROWS = 256;
using wgmma_sums = float[WGMMA_MAX_ROWS / 8][4];

/* clang-format off */
#define PTX_SUM_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define PTX_SUM_NAMES_32 PTX_SUM_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define PTX_SUM_NAMES_48 PTX_SUM_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define PTX_SUM_NAMES_64 PTX_SUM_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define PTX_SUM_NAMES_80 PTX_SUM_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define PTX_SUM_NAMES_96 PTX_SUM_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define PTX_SUM_NAMES_112 PTX_SUM_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define PTX_SUM_NAMES_128 PTX_SUM_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define PTX_SUM_NAMES_144 PTX_SUM_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define PTX_SUM_NAMES_160 PTX_SUM_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define PTX_SUM_NAMES_176 PTX_SUM_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define PTX_SUM_NAMES_192 PTX_SUM_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define PTX_SUM_NAMES_208 PTX_SUM_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define PTX_SUM_NAMES_224 PTX_SUM_NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define PTX_SUM_NAMES_240 PTX_SUM_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define PTX_SUM_NAMES_256 PTX_SUM_NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define PTX_ALL_SUMS PTX_16_SUMS(0), PTX_16_SUMS(4), PTX_16_SUMS(8), PTX_16_SUMS(12), \
    PTX_16_SUMS(16), PTX_16_SUMS(20), PTX_16_SUMS(24), PTX_16_SUMS(28)

#define PTX_WGMMA_SIZE(n, type, operands, ...)                                       \
    if constexpr (ROWS == (n))                                                       \
        PTX_SM90A("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type    \
                  " {" PTX_SUM_NAMES_##n "}, " operands ";" : PTX_ALL_SUMS : __VA_ARGS__);
#define PTX_WGMMA_SIZES(...)                                                         \
    PTX_WGMMA_SIZE(16, __VA_ARGS__) PTX_WGMMA_SIZE(32, __VA_ARGS__)                  \
    PTX_WGMMA_SIZE(48, __VA_ARGS__) PTX_WGMMA_SIZE(64, __VA_ARGS__)                  \
    PTX_WGMMA_SIZE(80, __VA_ARGS__) PTX_WGMMA_SIZE(96, __VA_ARGS__)                  \
    PTX_WGMMA_SIZE(112, __VA_ARGS__) PTX_WGMMA_SIZE(128, __VA_ARGS__)                \
    PTX_WGMMA_SIZE(144, __VA_ARGS__) PTX_WGMMA_SIZE(160, __VA_ARGS__)                \
    PTX_WGMMA_SIZE(176, __VA_ARGS__) PTX_WGMMA_SIZE(192, __VA_ARGS__)                \
    PTX_WGMMA_SIZE(208, __VA_ARGS__) PTX_WGMMA_SIZE(224, __VA_ARGS__)                \
    PTX_WGMMA_SIZE(240, __VA_ARGS__) PTX_WGMMA_SIZE(256, __VA_ARGS__)
#define PTX_WGMMA_TYPES(...)                                                         \
    if constexpr (std::is_same_v<T, __half>) {                                       \
        PTX_WGMMA_SIZES("f16", __VA_ARGS__)                                          \
    } else {                                                                         \
        PTX_WGMMA_SIZES("bf16", __VA_ARGS__)                                         \
    }
/* clang-format on */

/* Starts c += weights * inputs over 16 inputs. Both operands are offsets of panels. */
template <typename T, int ROWS>
__device__ inline void wgmma_add(wgmma_sums &c, uint32_t weights, uint32_t inputs)
{
    PTX_WGMMA_TYPES("%128, %129, 1, 1, 1, 0, 0", "l"(panel_descriptor(weights)),
                    "l"(panel_descriptor(inputs)))
}

/* The same with the weights in registers, which must not change until the wgmma has ended. */
template <typename T, int ROWS>
__device__ inline void wgmma_add(wgmma_sums &c, const uint32_t (&weights)[4], uint32_t inputs)
{
    PTX_WGMMA_TYPES("{%128, %129, %130, %131}, %132, 1, 1, 1, 0", "r"(weights[0]), "r"(weights[1]),
                    "r"(weights[2]), "r"(weights[3]), "l"(panel_descriptor(inputs)))
}

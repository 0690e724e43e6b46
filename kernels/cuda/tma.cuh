/* Hopper's tensor memory accelerator, which copies a box out of a strided array to shared memory.
 * What lies outside the array arrives as zeros. */
#pragma once

#include <cuda.h>
#include <initializer_list>

#include "kernels/cuda/hopper.cuh"

constexpr int TMA_MAX_AXES = 5;

struct tma_axis {
    uint64_t size;
    uint32_t box;
    uint64_t stride_bytes = 0; /* the first axis is contiguous */
};

/* Describes an array of `element_bytes`, which is 2 or 8. A box of 16-bit numbers is PANEL_SIDE
 * wide, and arrives swizzled as a panel is. */
inline bool tma_describe(CUtensorMap &map, const void *start, uint32_t element_bytes,
                         std::initializer_list<tma_axis> axes)
{
    cuuint64_t sizes[TMA_MAX_AXES];
    cuuint64_t strides[TMA_MAX_AXES];
    cuuint32_t box[TMA_MAX_AXES];
    const cuuint32_t steps[TMA_MAX_AXES] = {1, 1, 1, 1, 1};
    uint32_t count = 0;
    for (const tma_axis &axis : axes) {
        sizes[count] = axis.size;
        strides[count] = axis.stride_bytes;
        box[count++] = axis.box;
    }
    bool is_panel = element_bytes == 2;
    return cuTensorMapEncodeTiled(
               &map, is_panel ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT64,
               count, const_cast<void *>(start), sizes, strides + 1, box, steps,
               CU_TENSOR_MAP_INTERLEAVE_NONE,
               is_panel ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
               CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

__device__ inline void tma_map_prefetch(const CUtensorMap &map)
{
    PTX_SM90A("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define PTX_TMA(axes) \
    "cp.async.bulk.tensor." axes ".shared::cluster.global.mbarrier::complete_tx::bytes"

/* Each of these starts to copy the box at some coordinates. This one reads once, and writes to the
 * same place in each of the cluster's blocks. */
__device__ inline void tma_multicast_start(void *target, const CUtensorMap &map, uint2 at,
                                           barrier &b, uint32_t cluster_blocks)
{
    PTX_SM90A(PTX_TMA("2d") ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
              :
              : "r"(shared_address(target)), "l"(&map), "r"(at.x), "r"(at.y),
                "r"(shared_address(&b)), "h"(static_cast<uint16_t>((1 << cluster_blocks) - 1))
              : "memory");
}

__device__ inline void tma_start(void *target, const CUtensorMap &map, uint3 at, barrier &b,
                                 eviction e)
{
    PTX_SM90A(PTX_TMA("3d") ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6;"
              :
              : "r"(shared_address(target)), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z),
                "r"(shared_address(&b)), "l"(e.policy)
              : "memory");
}

/* The same with two more axes after the first, which the box spans. */
__device__ inline void tma_5_axes_start(void *target, const CUtensorMap &map, uint3 at, barrier &b,
                                        eviction e)
{
    PTX_SM90A(PTX_TMA("5d") ".L2::cache_hint [%0], [%1, {%2, 0, 0, %3, %4}], [%5], %6;"
              :
              : "r"(shared_address(target)), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z),
                "r"(shared_address(&b)), "l"(e.policy)
              : "memory");
}

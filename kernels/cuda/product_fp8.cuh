/* The sums of an FP8 product, and how they end, in both of its kernels.
 *
 * FP8 tensor cores add in fewer bits than a float32 has. So they sum one chunk of inputs at a time,
 * and the chunks are added in float32, first to last, each by its scale if it has its own.
 *
 * A warp has 16 rows of some sheets. As in an mma fragment, lane 4r + p has rows r and r + 8, its
 * two "sides". Of each sheet it has lines 8p to 8p + 7. */
#pragma once

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/packed.cuh"

constexpr int WARP_ROWS = 16;

template <int SHEETS> struct fp8_sums {
    float at[4 * SHEETS][4] = {};

    __device__ float &of(int side, int sheet, int line)
    {
        return at[4 * sheet + line / 2][2 * side + line % 2];
    }

    /* Calls visit(side, sheet), unrolled. */
    template <typename Visit> static __device__ void each(Visit visit)
    {
#pragma unroll
        for (int i = 0; i < 2 * SHEETS; i++)
            visit(i % 2, i / 2);
    }
};

__device__ inline uint32_t own_lines(uint32_t sheet)
{
    return sheet * SHEET_LINES + threadIdx.x % 4 * THREAD_LINES;
}

__host__ __device__ inline bool scales_chunks(const packed &m)
{
    return m.group_shift == CHUNK_SHIFT;
}

/* `scales` are the chunk's, from the first of these sheets on. */
template <int SHEETS>
__device__ inline void chunk_add(fp8_sums<SHEETS> &total, fp8_sums<SHEETS> &chunk, bool is_scaled,
                                 const float *scales)
{
    if (!is_scaled) {
#pragma unroll
        for (int i = 0; i < 16 * SHEETS; i++)
            total.at[i / 4][i % 4] += chunk.at[i / 4][i % 4];
        return;
    }
    total.each([&](int side, int sheet) {
        auto scale = pack_load<THREAD_LINES>(scales + own_lines(sheet));
#pragma unroll
        for (int i = 0; i < THREAD_LINES; i++) {
            float &sum = total.of(side, sheet, i);
            sum = fmaf(chunk.of(side, sheet, i), scale.at[i], sum);
        }
    });
}

template <typename T>
__device__ inline void lines_store(const packed_product &p, size_t row, uint32_t line,
                                   const pack<float, THREAD_LINES> &sums)
{
    constexpr int GATES = THREAD_LINES / 2;
    T *output = static_cast<T *>(p.product.output);
    if (!p.matrix.is_gated) {
        pack_store(output + row * p.matrix.outputs + line, sums);
        return;
    }
    uint32_t width = p.matrix.outputs / 2;
    pack<float, GATES> values;
#pragma unroll
    for (int i = 0; i < GATES; i++)
        values.at[i] =
            activation_of_sums<T>(sums.at[i], sums.at[GATES + i], p.gate_bias, line / 2 + i, width);
    pack_store(output + row * width + line / 2, values);
}

/* Scales a warp's sums and stores them. Rows and sheets past the end are left out. Every load comes
 * before the first store, or each would have to wait for the one before. */
template <int SHEETS>
__device__ inline void sums_store(fp8_sums<SHEETS> &sums, const packed_product &p, dtype dtype,
                                  uint32_t first_row, uint32_t first_sheet)
{
    const packed &m = p.matrix;
    product_output kind = p.product.shape.output;
    float *floats = static_cast<float *>(p.product.output);
    auto row_of = [&](int side) { return first_row + threadIdx.x % WARP / 4 + 8 * side; };
    auto read_row = [&](int side) { return size_t{min(row_of(side), p.inputs.rows - 1)}; };
    auto read_line = [&](int sheet) {
        return own_lines(min(first_sheet + sheet, m.outputs / SHEET_LINES - 1));
    };
    auto is_live = [&](int side, int sheet) {
        return row_of(side) < p.inputs.rows && own_lines(first_sheet + sheet) < m.outputs;
    };
    auto each_sum = [&](auto load, auto combine) {
        sums.each([&](int side, int sheet) {
            pack<float, THREAD_LINES> values = load(side, sheet);
#pragma unroll
            for (int i = 0; i < THREAD_LINES; i++)
                combine(sums.of(side, sheet, i), values.at[i]);
        });
    };
    auto each_store = [&](auto store) {
        sums.each([&](int side, int sheet) {
            pack<float, THREAD_LINES> values;
#pragma unroll
            for (int i = 0; i < THREAD_LINES; i++)
                values.at[i] = sums.of(side, sheet, i);
            if (is_live(side, sheet))
                store(read_row(side), read_line(sheet), values);
        });
    };

    float row_scales[2] = {p.inputs.scales[read_row(0)], p.inputs.scales[read_row(1)]};
    if (!scales_chunks(m))
        each_sum(
            [&](int, int sheet) { return pack_load<THREAD_LINES>(m.scales + read_line(sheet)); },
            [](float &sum, float scale) { sum *= scale; });
#pragma unroll
    for (int i = 0; i < 16 * SHEETS; i++)
        sums.at[i / 4][i % 4] *= row_scales[i % 4 / 2];
    if (kind == PRODUCT_ADD_TO_FLOAT)
        each_sum(
            [&](int side, int sheet) {
                const float *old = floats + read_row(side) * m.outputs + read_line(sheet);
                return is_live(side, sheet) ? pack_load<THREAD_LINES>(old)
                                            : pack<float, THREAD_LINES>{};
            },
            [](float &sum, float old) { sum += old; });

    if (kind != PRODUCT_STORE_DTYPE)
        each_store([&](size_t row, uint32_t line, const auto &values) {
            pack_store(floats + row * m.outputs + line, values);
        });
    else if (dtype == DTYPE_FLOAT16)
        each_store([&](auto... place) { lines_store<__half>(p, place...); });
    else
        each_store([&](auto... place) { lines_store<__nv_bfloat16>(p, place...); });
}

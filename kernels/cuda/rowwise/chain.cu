/* Runs a chain of operations on rows. A block takes a row through all of them. */
#include "kernels/cuda/rowwise/chain.h"
#include "kernels/cuda/rowwise/norm.cuh"

using floats = pack<float, PACK>;

/* The block's row of any value. Each result is stored, and its first pack also stays in registers,
 * where the next operation usually finds its input. */
struct row_access {
    size_t start;
    const void *held_value = nullptr;
    floats held;

    __device__ floats load(const void *value, uint32_t column) const
    {
        if (value == held_value && column < NORM_COLUMNS)
            return held;
        return pack_load<PACK>(static_cast<const float *>(value) + start + column);
    }

    __device__ void store(void *value, uint32_t column, floats x)
    {
        pack_store(static_cast<float *>(value) + start + column, x);
        if (column < NORM_COLUMNS) {
            held_value = value;
            held = x;
        }
    }
};

static __device__ bool is_norm(const row_op &op)
{
    return op.kind == ROW_NORM || op.kind == ROW_NORM_TO_FLOAT;
}

template <typename T> static __device__ void norm_run(row_access &row, const row_op &op)
{
    const rms_norm &n = op.operands;
    row_normalize(
        n, norm_weights(n), [&](uint32_t column) { return row.load(n.input, column); },
        [&](uint32_t column, floats x) {
            if (op.kind == ROW_NORM_TO_FLOAT)
                row.store(n.output, column, x);
            else
                pack_store(static_cast<T *>(n.output) + row.start + column, x);
        });
}

/* The loads of several picks are in flight at once. */
static __device__ floats picks_sum(const routes &routes, const row_op &op, uint32_t column)
{
    constexpr int AT_ONCE = 4;
    floats sum = {};
#pragma unroll 1
    for (uint32_t first = 0; first < op.picks; first += AT_ONCE) {
        floats results[AT_ONCE];
        float weights[AT_ONCE];
#pragma unroll
        for (int pick = 0; pick < AT_ONCE; pick++) {
            uint32_t index = blockIdx.x * op.picks + min(first + pick, op.picks - 1);
            weights[pick] = routes.weights[index];
            results[pick] = pack_load<PACK>(
                op.operands.input + size_t{routes.places[index]} * op.operands.width + column);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE * PACK; i++) {
            if (first + i / PACK < op.picks)
                sum.at[i % PACK] =
                    fmaf(results[i / PACK].at[i % PACK], weights[i / PACK], sum.at[i % PACK]);
        }
    }
    return sum;
}

static __device__ floats scaled_add(floats sum, const floats &addend, float scale)
{
#pragma unroll
    for (int i = 0; i < PACK; i++)
        sum.at[i] += addend.at[i] * scale;
    return sum;
}

static __device__ floats pack_compute(const row_access &row, const routes &routes, const row_op &op,
                                      uint32_t column)
{
    const rms_norm &o = op.operands;
    if (op.kind == ROW_COMBINE) {
        floats sum = picks_sum(routes, op, column);
        return op.addend ? scaled_add(sum, row.load(op.addend, column), 1) : sum;
    }
    floats x = row.load(o.output, column);
    if (op.kind == ROW_ADD)
        return scaled_add(x, row.load(o.input, column), o.scale);
#pragma unroll
    for (int i = 0; i < PACK; i++)
        x.at[i] *= o.weight[0];
    return x;
}

template <typename T>
static __global__ void __launch_bounds__(NORM_THREADS, 2)
    chain_kernel(const __grid_constant__ chain c)
{
    pdl_launch_dependents();
    uint32_t width = c.ops[0].operands.width;
    if (blockIdx.x == 0 && threadIdx.x < c.count && is_norm(c.ops[threadIdx.x]))
        prefetch_start(c.ops[threadIdx.x].operands.weight, width * sizeof(float));
    pdl_wait();
    row_access row = {size_t{blockIdx.x} * width};
    for (uint32_t i = 0; i < c.count; i++) {
        const row_op &op = c.ops[i];
        if (is_norm(op)) {
            norm_run<T>(row, op);
            continue;
        }
        for (uint32_t column = threadIdx.x * PACK; column < width; column += NORM_COLUMNS)
            row.store(op.operands.output, column, pack_compute(row, c.routes, op, column));
    }
}

void chain_launch(const stream *stream, const chain *chain)
{
    if (chain->count == 1 && chain->ops[0].kind == ROW_NORM)
        return norm_launch(stream, chain->ops[0].operands, chain->rows);
    with_type(stream->dtype, [&](auto type) {
        launch(stream, chain_kernel<decltype(type)>,
               {chain->rows, norm_threads(chain->ops[0].operands.width)}, *chain);
    });
}

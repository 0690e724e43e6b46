/* Runs a chain of operations on rows. A block takes a row through all of them.
 *
 * While the next matmul prefetches its weights, one trip to L2 takes about a microsecond. So a
 * block first copies its rows and the norms' weights to shared memory, all at once, and works
 * there. */
#include <algorithm>

#include "kernels/cuda/rowwise/chain.h"
#include "kernels/cuda/rowwise/norm.cuh"

constexpr int MAX_SLOTS = 12;
constexpr uint32_t MAX_SLOT_BYTES = 100 << 10; /* in all, so that two blocks share an SM */
constexpr uint8_t NO_SLOT = MAX_SLOTS;

using floats = pack<float, PACK>;

enum role {
    INPUT,
    OUTPUT,
    WEIGHT,
    ADDEND,
    ROLES
};

enum slot_kind : uint8_t {
    SLOT_WEIGHTS,
    SLOT_READ,    /* a row that the chain reads before it writes it */
    SLOT_WRITTEN, /* a row that needs no loading */
};

/* A slot is one row's copy in shared memory. An operand with no slot stays in global memory. */
struct slotted_chain {
    chain c;
    uint8_t op_slots[CHAIN_MAX_OPS][ROLES];
    const float *sources[MAX_SLOTS];
    slot_kind kinds[MAX_SLOTS];
    uint32_t slot_count;
};

/* The block's rows of one operation's operands. */
struct operands {
    const row_op &op;
    const uint8_t (&slots)[ROLES];
    size_t start = size_t{blockIdx.x} * op.operands.width;

    __device__ float *slot(role role) const
    {
        return dynamic_shared<float>() + slots[role] * op.operands.width;
    }

    __device__ floats load(role role, const void *value, uint32_t column) const
    {
        const float *row =
            slots[role] == NO_SLOT ? static_cast<const float *>(value) + start : slot(role);
        return pack_load<PACK>(row + column);
    }

    __device__ void store(uint32_t column, floats x) const
    {
        pack_store(static_cast<float *>(op.operands.output) + start + column, x);
        if (slots[OUTPUT] != NO_SLOT)
            pack_store(slot(OUTPUT) + column, x);
    }
};

template <typename T> static __device__ void norm_run(const operands &o)
{
    rms_norm n = o.op.operands;
    if (o.slots[WEIGHT] != NO_SLOT)
        n.weight = o.slot(WEIGHT);
    row_normalize(
        n, norm_weights(n), [&](uint32_t column) { return o.load(INPUT, n.input, column); },
        [&](uint32_t column, floats x) {
            if (o.op.kind == ROW_NORM_TO_FLOAT)
                o.store(column, x);
            else
                pack_store(static_cast<T *>(n.output) + o.start + column, x);
        });
}

/* A lane has the pick of its own index. The loads of several picks are in flight at once. */
static __device__ floats picks_sum(const row_op &op, uint32_t place, float weight, uint32_t column)
{
    constexpr int AT_ONCE = 4;
    floats sum = {};
#pragma unroll 1
    for (uint32_t first = 0; first < op.picks; first += AT_ONCE) {
        floats results[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            size_t row = __shfl_sync(ALL_LANES, place, first + i);
            results[i] = pack_load<PACK>(op.operands.input + row * op.operands.width + column);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE && first + i < op.picks; i++) {
            float factor = __shfl_sync(ALL_LANES, weight, first + i);
#pragma unroll
            for (int j = 0; j < PACK; j++)
                sum.at[j] = fmaf(results[i].at[j], factor, sum.at[j]);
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

/* Whole warps go round the loop, as the shuffles need. */
static __device__ void combine_run(const operands &o, const routes &routes)
{
    const row_op &op = o.op;
    uint32_t width = op.operands.width;
    uint32_t lane = threadIdx.x % WARP;
    uint32_t index = blockIdx.x * op.picks + min(lane, op.picks - 1);
    uint32_t place = routes.places[index];
    float weight = routes.weights[index];
    for (uint32_t column = threadIdx.x * PACK; column - lane * PACK < width;
         column += NORM_COLUMNS) {
        floats sum = picks_sum(op, place, weight, min(column, width - PACK));
        copies_finish();
        if (column < width)
            o.store(column,
                    op.addend ? scaled_add(sum, o.load(ADDEND, op.addend, column), 1) : sum);
    }
}

static __device__ void elementwise_run(const operands &o, float factor)
{
    const rms_norm &n = o.op.operands;
    for (uint32_t column = threadIdx.x * PACK; column < n.width; column += NORM_COLUMNS) {
        floats x = o.load(OUTPUT, n.output, column);
        if (o.op.kind == ROW_ADD)
            x = scaled_add(x, o.load(INPUT, n.input, column), n.scale);
#pragma unroll
        for (int i = 0; i < PACK; i++)
            x.at[i] *= factor;
        o.store(column, x);
    }
}

/* Each thread copies only the columns that it will use. */
static __device__ void slots_fetch(const slotted_chain &s, slot_kind kind, size_t row)
{
    uint32_t width = s.c.ops[0].operands.width;
    for (uint32_t slot = 0; slot < s.slot_count; slot++) {
        const float *source = s.sources[slot] + row * width;
        float *target = dynamic_shared<float>() + slot * width;
        for (uint32_t at = threadIdx.x * PACK; s.kinds[slot] == kind && at < width;
             at += NORM_COLUMNS) {
            copy_start_anywhere(target + at, source + at);
            copy_start_anywhere(target + at + PACK / 2, source + at + PACK / 2);
        }
    }
}

template <typename T>
static __global__ void __launch_bounds__(NORM_THREADS, 2)
    chain_kernel(const __grid_constant__ slotted_chain s)
{
    /* An operation's first use of the kernel's parameters would also take a trip to L2. */
    __shared__ row_op ops[CHAIN_MAX_OPS];
    __shared__ float factors[CHAIN_MAX_OPS];
    pdl_launch_dependents();
    if (threadIdx.x < s.c.count) {
        const row_op &op = ops[threadIdx.x] = s.c.ops[threadIdx.x];
        factors[threadIdx.x] = op.kind == ROW_SCALE ? op.operands.weight[0] : 1;
    }
    slots_fetch(s, SLOT_WEIGHTS, 0);
    __syncthreads();
    pdl_wait();
    slots_fetch(s, SLOT_READ, blockIdx.x);
    for (uint32_t i = 0; i < s.c.count; i++) {
        operands o = {ops[i], s.op_slots[i]};
        if (ops[i].kind == ROW_COMBINE) {
            combine_run(o, s.c.routes);
            continue;
        }
        copies_finish();
        if (ops[i].kind == ROW_NORM || ops[i].kind == ROW_NORM_TO_FLOAT)
            norm_run<T>(o);
        else
            elementwise_run(o, factors[i]);
    }
}

/* ---- Launching ------------------------------------------------------------------------------- */

static uint8_t slot_take(slotted_chain &s, uint32_t room, const void *row, slot_kind kind)
{
    uint32_t slot = std::find(s.sources, s.sources + s.slot_count, row) - s.sources;
    if (!row || slot == room)
        return NO_SLOT;
    if (slot == s.slot_count) {
        s.sources[s.slot_count++] = static_cast<const float *>(row);
        s.kinds[slot] = kind;
    }
    return slot;
}

static void slots_assign(slotted_chain &s, uint32_t room)
{
    for (uint32_t i = 0; i < s.c.count; i++) {
        const row_op &op = s.c.ops[i];
        const rms_norm &n = op.operands;
        bool is_in_place = op.kind == ROW_ADD || op.kind == ROW_SCALE;
        uint8_t(&slots)[ROLES] = s.op_slots[i];
        slots[INPUT] = slot_take(s, room, op.kind == ROW_COMBINE ? nullptr : n.input, SLOT_READ);
        slots[ADDEND] = slot_take(s, room, op.addend, SLOT_READ);
        slots[WEIGHT] = slot_take(s, room, is_in_place ? nullptr : n.weight, SLOT_WEIGHTS);
        slots[OUTPUT] = slot_take(s, room, op.kind == ROW_NORM ? nullptr : n.output,
                                  is_in_place ? SLOT_READ : SLOT_WRITTEN);
    }
}

void chain_launch(const stream *stream, const chain *chain)
{
    if (chain->count == 1 && chain->ops[0].kind == ROW_NORM)
        return norm_launch(stream, chain->ops[0].operands, chain->rows);
    constexpr uint32_t STATIC_BYTES = 1 << 10;
    uint32_t limit_bytes = min(stream->shared_bytes - STATIC_BYTES, MAX_SLOT_BYTES);
    uint32_t row_bytes = chain->ops[0].operands.width * sizeof(float);
    slotted_chain s = {};
    s.c = *chain;
    slots_assign(s, min(limit_bytes / row_bytes, MAX_SLOTS));
    with_type(stream->dtype, [&](auto type) {
        launch(stream, chain_kernel<decltype(type)>,
               {chain->rows, NORM_THREADS, s.slot_count * row_bytes, limit_bytes}, s);
    });
}

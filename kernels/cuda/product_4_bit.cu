/* The product of a 4-bit matrix, which is unpacked in registers on its way to the tensor cores. It
 * gives the bits that product.cu gives for the unpacked matrix, which runs larger steps.
 *
 * A warp takes one strip. Its sums are a chain of dependent instructions, so it is spared the
 * loading, which other warps do through a ring of stages. */
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/packed.cuh"
#include "kernels/cuda/product.cuh"

constexpr int LOADERS = 128;
constexpr int LEAST_GROUP = 1 << LEAST_GROUP_SHIFT;

/* A block takes ROWS by STRIPS, and a stage holds DEPTH inputs. A scale serves at least GROUP. */
template <typename T_, int ROWS_, int STRIPS_, int DEPTH_, int STAGES_, int GROUP_> struct form {
    using T = T_;
    static constexpr int ROWS = ROWS_, STRIPS = STRIPS_, DEPTH = DEPTH_, STAGES = STAGES_;
    static constexpr int GROUP = GROUP_;
    static constexpr int THREADS = STRIPS * WARP + LOADERS;

    /* Only the live rows take room, which leaves some for the next kernel to start early. */
    struct stage {
        uint4 codes[STRIPS][DEPTH / LANE_INPUTS * WARP];
        float2 scales[STRIPS][DEPTH / GROUP * STRIP_LINES / 2];
        T inputs[ROWS][DEPTH + PACK]; /* the extra pack spreads a fragment over the banks */
    };

    static __host__ __device__ size_t stage_bytes(uint32_t rows)
    {
        return sizeof(stage) - (ROWS - min(rows, ROWS)) * sizeof(T[DEPTH + PACK]);
    }
};

/* Turns two codes, 16 bits apart, into two weights of one line. A code in the fraction of BASE adds
 * itself to that, so a subtraction gives code - zero exactly. */
template <typename T> struct unpacker {
    static constexpr uint32_t BASE = std::is_same_v<T, __half> ? 0x64006400 : 0x43004300;
    uint32_t scale;
    uint32_t zero;

    __device__ explicit unpacker(float both)
        : scale(pair_round<T>(scale_without_zero(both), scale_without_zero(both))),
          zero(zero_of(both) * 0x10001 + BASE)
    {
    }

    __device__ uint32_t operator()(uint32_t codes) const
    {
        return pair_multiply<T>(pair_subtract<T>(bits_merge(codes, 0x000F000F, BASE), zero), scale);
    }
};

template <typename F>
static __device__ void stage_multiply(float (&sums)[F::ROWS / 8][4], const typename F::stage &stage,
                                      uint32_t rows, uint32_t group_shift)
{
    using T = typename F::T;
    uint32_t lane = threadIdx.x % WARP;
    uint32_t strip = threadIdx.x / WARP;
#pragma unroll
    for (int k = 0; k < F::DEPTH; k += 32) {
        uint32_t group = F::GROUP == CHUNK_INPUTS ? k / CHUNK_INPUTS : k >> group_shift;
        float2 both = stage.scales[strip][group * 8 + lane / 4];
        unpacker<T> low(both.x);
        unpacker<T> high(both.y);
        uint4 load = stage.codes[strip][k / LANE_INPUTS * WARP + lane];
        uint32_t words[4] = {load.x, load.y, load.z, load.w};
        uint32_t inputs[F::ROWS / 8][4];
#pragma unroll
        for (int n = 0; n < F::ROWS / 8; n++)
            fragments_load(inputs[n],
                           &stage.inputs[min(8 * n + lane % 8, rows - 1)][k + lane / 8 * 8]);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            uint32_t word = words[k % LANE_INPUTS / 16 + half];
            uint32_t weights[4] = {low(word), high(word >> 8), low(word >> 4), high(word >> 12)};
#pragma unroll
            for (int n = 0; n < F::ROWS / 8; n++)
                mma<T>(sums[n], weights, inputs[n][2 * half], inputs[n][2 * half + 1]);
        }
    }
}

/* Starts to copy `bytes` of a run of `run_bytes` from `first` on, with zeros past its end. */
template <uint32_t MOST_BYTES>
static __device__ void run_fetch(void *target, const void *run, uint32_t run_bytes, uint32_t first,
                                 uint32_t bytes, eviction e)
{
#pragma unroll
    for (uint32_t pass = 0; pass < MOST_BYTES; pass += LOADERS * 16) {
        uint32_t at = pass + threadIdx.x % LOADERS * 16;
        if (at < bytes)
            copy_start(static_cast<char *>(target) + at,
                       static_cast<const char *>(run) + min(first + at, run_bytes - 16),
                       first + at < run_bytes, e);
    }
}

template <typename F>
static __device__ void weights_fetch(typename F::stage &stage, const packed &m, uint32_t index)
{
    constexpr uint32_t CODE_BYTES = sizeof stage.codes[0];
    constexpr uint32_t GROUP_BYTES = STRIP_LINES * sizeof(float);
    uint32_t scale_bytes = (F::DEPTH >> m.group_shift) * GROUP_BYTES;
    eviction e = eviction_for(gridDim.x == 1);
#pragma unroll
    for (int strip = 0; strip < F::STRIPS; strip++) {
        uint32_t line = (blockIdx.y * F::STRIPS + strip) * STRIP_LINES;
        run_fetch<CODE_BYTES>(stage.codes[strip], m.codes + size_t{line} * (m.inputs / 2),
                              STRIP_LINES * m.inputs / 2, index * CODE_BYTES, CODE_BYTES, e);
        run_fetch<sizeof stage.scales[0]>(
            stage.scales[strip], m.scales + size_t{line} * packed_group_count(&m),
            packed_group_count(&m) * GROUP_BYTES, index * scale_bytes, scale_bytes, e);
    }
}

template <typename F>
static __device__ void inputs_fetch(typename F::stage &stage, const product &p, uint32_t rows,
                                    uint32_t index)
{
    uint32_t width = p.shape.inputs;
    uint32_t column = threadIdx.x % LOADERS * PACK % F::DEPTH;
    uint32_t input = index * F::DEPTH + column;
    const auto *source = static_cast<const typename F::T *>(p.input) +
                         size_t{blockIdx.x} * F::ROWS * width + min(input, width - PACK);
    for (uint32_t row = threadIdx.x % LOADERS * PACK / F::DEPTH; row < rows;
         row += LOADERS * PACK / F::DEPTH)
        copy_start_through_l1(&stage.inputs[row][column], source + row * width, input < width);
}

template <typename F>
static __device__ void sums_store(const packed_product &p, const float (&sums)[F::ROWS / 8][4])
{
    using T = typename F::T;
    uint32_t lane = threadIdx.x % WARP;
    uint32_t strip = blockIdx.y * F::STRIPS + threadIdx.x / WARP;
    uint32_t width = p.matrix.outputs / 2;
    uint32_t gate = strip * STRIP_LINES / 2 + lane / 4;
#pragma unroll
    for (int i = 0; i < F::ROWS / 4; i++) {
        uint32_t row = blockIdx.x * F::ROWS + i / 2 * 8 + lane % 4 * 2 + i % 2;
        float low = sums[i / 2][i % 2];
        float high = sums[i / 2][2 + i % 2];
        if (!p.matrix.is_gated) {
            product_store<T>(p.product, row, strip * STRIP_LINES + lane / 4, low);
            product_store<T>(p.product, row, strip * STRIP_LINES + lane / 4 + 8, high);
        } else if (row < p.product.rows) {
            static_cast<T *>(p.product.output)[size_t{row} * width + gate] =
                activation_of_sums<T>(low, high, p.gate_bias, gate, width);
        }
    }
}

template <typename F>
static __global__ void __launch_bounds__(F::THREADS)
    four_bit_kernel(const __grid_constant__ packed_product p)
{
    bool loads = threadIdx.x >= F::STRIPS * WARP;
    uint32_t rows = min(F::ROWS, p.product.rows - blockIdx.x * F::ROWS);
    uint32_t count = blocks_for(p.matrix.inputs, F::DEPTH);
    auto stage = [&](uint32_t index) -> typename F::stage & {
        return *reinterpret_cast<typename F::stage *>(dynamic_shared<char>() +
                                                      index % F::STAGES * F::stage_bytes(rows));
    };
    auto inputs_add = [&](uint32_t index) {
        if (index < count)
            inputs_fetch<F>(stage(index), p.product, rows, index);
        copy_group_close();
    };

    next_kernel_release();
    for (uint32_t index = 0; loads && index < min(count, F::STAGES - 1); index++)
        weights_fetch<F>(stage(index), p.matrix, index);
    previous_kernel_wait();
    for (uint32_t index = 0; loads && index < F::STAGES - 1; index++)
        inputs_add(index);
    float sums[F::ROWS / 8][4] = {};
    for (uint32_t index = 0; index < count; index++) {
        copy_group_wait<F::STAGES - 2>();
        __syncthreads();
        uint32_t next = index + F::STAGES - 1;
        if (loads && next < count)
            weights_fetch<F>(stage(next), p.matrix, next);
        if (loads)
            inputs_add(next);
        else
            stage_multiply<F>(sums, stage(index), rows, p.matrix.group_shift);
    }
    if (!loads)
        sums_store<F>(p, sums);
}

template <typename F> static void form_launch(const stream *stream, const packed_product &p)
{
    static_assert(WIDTH_MULTIPLE % (F::STRIPS * STRIP_LINES) == 0);
    dim3 blocks(blocks_for(p.product.rows, F::ROWS), p.matrix.outputs / (F::STRIPS * STRIP_LINES));
    launch(stream, four_bit_kernel<F>,
           {blocks, F::THREADS, F::STAGES * F::stage_bytes(p.product.rows),
            F::STAGES * F::stage_bytes(F::ROWS)},
           p);
}

void product_4_bit_launch(const stream *stream, packed_product p)
{
    with_16_bit_type(stream->dtype, [&](auto type) {
        using T = decltype(type);
        uint32_t rows = p.product.rows;
        uint32_t wide_blocks = blocks_for(rows, 32) * p.matrix.outputs / WIDTH_MULTIPLE;
        if (rows <= 8 && p.matrix.group_shift == CHUNK_SHIFT)
            form_launch<form<T, 8, 2, 512, 5, CHUNK_INPUTS>>(stream, p);
        else if (rows <= 8)
            form_launch<form<T, 8, 2, 512, 5, LEAST_GROUP>>(stream, p);
        else if (4 * wide_blocks < 3 * stream->multiprocessors)
            form_launch<form<T, 32, 2, 256, 4, LEAST_GROUP>>(stream, p);
        else
            form_launch<form<T, 32, 4, 256, 3, LEAST_GROUP>>(stream, p);
    });
}

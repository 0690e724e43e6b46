/* The GEMM with a 4-bit matrix, which is dequantized in registers. It gives the same bits as
 * gemm.cu does with the unpacked matrix, which is how larger steps run.
 *
 * A strip's sums are one chain of dependent instructions. So the consumer warp that runs the chain
 * loads nothing, and producer warps fill a pipeline of stages for it. Where strips are too few to
 * keep an SM busy, two warps take each strip in ping-pong: one unpacks a stage while the other
 * multiplies the stage before. */
#include "kernels/cuda/gemm/epilogue.cuh"
#include "kernels/cuda/gemm/strip.cuh"

constexpr int PRODUCERS = 128;
constexpr int LEAST_GROUP = 1 << LEAST_GROUP_SHIFT;
constexpr int FRAGMENT_INPUTS = 32; /* the inputs of two mma, which one ldmatrix loads */

/* A block takes ROWS rows by STRIPS strips, with STRIP_WARPS warps for each strip. A stage holds
 * DEPTH inputs, and at least GROUP inputs share a scale. */
template <typename T_, int ROWS_, int STRIPS_, int STRIP_WARPS_, int DEPTH_, int STAGES_,
          int GROUP_>
struct config {
    using T = T_;
    static constexpr int ROWS = ROWS_, STRIPS = STRIPS_, STRIP_WARPS = STRIP_WARPS_, DEPTH = DEPTH_;
    static constexpr int STAGES = STAGES_, GROUP = GROUP_;
    static constexpr int CONSUMERS = STRIPS * STRIP_WARPS * WARP;
    static constexpr int PREFETCH_STAGES = STAGES - STRIP_WARPS; /* stages being loaded */
    using sums = float[ROWS / 8][4];
    using shared_sums = float4[STRIPS][ROWS / 8][WARP]; /* where ping-pong warps pass the sums */

    /* Only the live rows take room, which leaves some for the next kernel to start early. */
    struct stage {
        uint4 codes[STRIPS][DEPTH / LANE_INPUTS * WARP];
        float2 scales[STRIPS][DEPTH / GROUP * STRIP_CHANNELS / 2];
        T inputs[ROWS][DEPTH + PACK]; /* the extra pack spreads a fragment over the banks */
    };

    static __host__ __device__ uint32_t stage_bytes(uint32_t rows)
    {
        return sizeof(stage) - (ROWS - min(rows, ROWS)) * sizeof(T[DEPTH + PACK]);
    }
};

template <typename C> struct stage_buffers {
    uint32_t rows; /* the block's live rows */
    char *start = shared_pointer_in_register(dynamic_shared<char>());

    __device__ typename C::stage &operator[](uint32_t index) const
    {
        return *reinterpret_cast<typename C::stage *>(start +
                                                      index % C::STAGES * C::stage_bytes(rows));
    }
};

/* ---- Producers ------------------------------------------------------------------------------- */

/* One thread's share of every stage. Past the matrix's end, scales and inputs load as zeros, and
 * then the codes do not matter. */
template <typename C> struct producer {
    static constexpr uint32_t STRIP_PRODUCERS = PRODUCERS / C::STRIPS;
    static constexpr uint32_t CODE_PACKS = sizeof(C::stage::codes[0]) / sizeof(uint4);
    static constexpr uint32_t ROWS_AT_ONCE = PRODUCERS * PACK / C::DEPTH;

    const packed_gemm &p;
    uint32_t rows;
    stage_buffers<C> stages = {rows};
    uint32_t thread = threadIdx.x - C::CONSUMERS;
    uint32_t strip = thread / STRIP_PRODUCERS;
    uint32_t first = thread % STRIP_PRODUCERS;
    uint32_t code_packs = p.matrix.inputs / LANE_INPUTS * WARP; /* of a whole strip */
    uint32_t scale_packs = packed_group_count(&p.matrix) * STRIP_CHANNELS / 4;
    size_t whole_strip = blockIdx.y * C::STRIPS + strip;
    const uint4 *codes = reinterpret_cast<uint4 *>(p.matrix.codes) + whole_strip * code_packs;
    const uint4 *scales = reinterpret_cast<uint4 *>(p.matrix.scales) + whole_strip * scale_packs;
    eviction e = eviction_for(gridDim.x == 1);
    uint32_t target = shared_address(&stages[0].codes[strip][first]);

    /* Call this for each stage in order. Each lane keeps its own target address, because ptxas 13.0
     * can emit an illegal instruction for a copy with an eviction policy if part of the address is
     * the same in all lanes. */
    __device__ void weights_fetch(uint32_t index)
    {
        constexpr uint32_t SCALE_PACKS = sizeof(C::stage::scales[0]) / sizeof(uint4);
        uint4 *place = shared_pointer<uint4>(target);
        uint32_t at = index * CODE_PACKS + first;
#pragma unroll
        for (uint32_t i = 0; i < CODE_PACKS; i += STRIP_PRODUCERS) {
            if (at + i < code_packs)
                copy_start(place + i, &codes[at] + i, true, e);
        }
        place += (C::STRIPS - strip) * CODE_PACKS + strip * SCALE_PACKS;
        uint32_t count = (C::DEPTH >> p.matrix.group_shift) * STRIP_CHANNELS / 4;
#pragma unroll
        for (uint32_t i = 0; i < SCALE_PACKS; i += STRIP_PRODUCERS) {
            at = index * count + first + i;
            if (first + i < count)
                copy_start(place + i, scales + min(at, scale_packs - 1), at < scale_packs, e);
        }
        target += C::stage_bytes(rows);
        if (target >= shared_address(stages.start) + C::STAGES * C::stage_bytes(rows))
            target -= C::STAGES * C::stage_bytes(rows);
    }

    __device__ void inputs_fetch(uint32_t index) const
    {
        uint32_t width = p.gemm.shape.inputs;
        uint32_t first_row = thread * PACK / C::DEPTH;
        uint32_t column = thread * PACK % C::DEPTH;
        uint32_t input = index * C::DEPTH + column;
        const auto *source = static_cast<const typename C::T *>(p.gemm.input) +
                             size_t{blockIdx.x * C::ROWS + first_row} * width +
                             min(input, width - PACK);
        auto *target = &stages[index].inputs[first_row];
#pragma unroll
        for (uint32_t i = 0; i < C::ROWS; i += ROWS_AT_ONCE) {
            if (first_row + i < rows)
                copy_start_through_l1(target[i] + column, source + i * width, input < width);
        }
    }

    /* Each barrier hands a stage to the consumers, and frees the oldest stage that they had. */
    __device__ void run(uint32_t count)
    {
#pragma unroll 1
        for (uint32_t index = 0; index < min(count, C::PREFETCH_STAGES); index++)
            weights_fetch(index);
        pdl_wait();
#pragma unroll 1
        for (uint32_t index = 0; index < count + C::STAGES - 1; index++) {
            if (index >= C::PREFETCH_STAGES) {
                copy_group_wait<C::PREFETCH_STAGES - 1>();
                block_sync();
            }
            if (index >= C::PREFETCH_STAGES && index < count)
                weights_fetch(index);
            if (index < count)
                inputs_fetch(index);
            copy_group_commit();
        }
    }
};

/* ---- Consumers ------------------------------------------------------------------------------- */

using weight_fragments = uint32_t[2][4];

template <typename C> struct consumer {
    using T = typename C::T;
    using input_fragments = uint32_t[C::ROWS / 8][4];
    static constexpr int FRAGMENTS = C::DEPTH / FRAGMENT_INPUTS;

    const packed_gemm &p;
    uint32_t rows;
    stage_buffers<C> stages = {rows};
    uint32_t lane = threadIdx.x % WARP;
    uint32_t strip = threadIdx.x / WARP % C::STRIPS;
    alignas(float4) typename C::sums sums = {};

    __device__ void unpack(weight_fragments &weights, const typename C::stage &stage,
                           int fragment) const
    {
        int k = fragment * FRAGMENT_INPUTS;
        uint32_t group = C::GROUP == CHUNK_INPUTS ? k / CHUNK_INPUTS : k >> p.matrix.group_shift;
        float2 both = stage.scales[strip][group * 8 + lane / 4];
        uint4 load = stage.codes[strip][k / LANE_INPUTS * WARP + lane];
        uint2 words = k % LANE_INPUTS ? uint2{load.z, load.w} : uint2{load.x, load.y};
        int4_widen<T>(weights, words, both);
    }

    __device__ void inputs_load(input_fragments &inputs, const typename C::stage &stage,
                                int fragment) const
    {
#pragma unroll
        for (int n = 0; n < C::ROWS / 8; n++) {
            uint32_t row =
                shared_address(stage.inputs[min(8 * n + lane % 8, rows - 1)] + lane / 8 * 8);
            fragments_load_at(inputs[n], row + fragment * FRAGMENT_INPUTS * sizeof(T));
        }
    }

    __device__ void multiply(const weight_fragments &weights, const input_fragments &inputs)
    {
#pragma unroll
        for (int i = 0; i < C::ROWS / 4; i++) {
            int half = i / (C::ROWS / 8);
            int n = i % (C::ROWS / 8);
            mma<T>(sums[n], weights[half], inputs[n][2 * half], inputs[n][2 * half + 1]);
        }
    }

    __device__ void store()
    {
        strip_epilogue<T>(p, {0, blockIdx.x * C::ROWS, rows}, blockIdx.y * C::STRIPS + strip)
            .store(sums);
    }

    __device__ void run_alone(uint32_t count)
    {
        for (uint32_t index = 0; index < count; index++) {
            block_sync();
#pragma unroll
            for (int fragment = 0; fragment < FRAGMENTS; fragment++) {
                weight_fragments weights;
                input_fragments inputs;
                inputs_load(inputs, stages[index], fragment);
                unpack(weights, stages[index], fragment);
                multiply(weights, inputs);
            }
        }
        store();
    }

    /* There are count + 1 barriers. A warp unpacks after every other barrier, and multiplies after
     * the next. The two must be separate iterations of one loop, or ptxas would delay the unpacking
     * until its use. */
    __device__ void run_pingpong(uint32_t count)
    {
        constexpr int EARLY_FRAGMENTS = C::ROWS == 8 ? 8 : 2; /* whose inputs wait in registers */
        __shared__ typename C::shared_sums shared_sums;
        float4 *strip_sums = shared_pointer_in_register(shared_sums[strip][0]) + lane;
        uint32_t parity = warp_uniform(threadIdx.x / WARP / C::STRIPS);
        weight_fragments weights[FRAGMENTS] = {};
        input_fragments inputs[FRAGMENTS] = {};
#pragma unroll 1
        for (uint32_t phase = 0; phase <= count; phase++) {
            block_sync();
            if (phase % 2 == parity) {
#pragma unroll
                for (int fragment = 0; fragment < FRAGMENTS && phase < count; fragment++) {
                    unpack(weights[fragment], stages[phase], fragment);
                    if (fragment < EARLY_FRAGMENTS)
                        inputs_load(inputs[fragment], stages[phase], fragment);
                }
            } else if (phase > 0) {
#pragma unroll
                for (int n = 0; n < C::ROWS / 8; n++)
                    *reinterpret_cast<float4 *>(sums[n]) =
                        phase > 1 ? strip_sums[n * WARP] : float4{};
#pragma unroll
                for (int fragment = 0; fragment < FRAGMENTS; fragment++) {
                    multiply(weights[fragment], inputs[fragment]);
                    if (int later = fragment + EARLY_FRAGMENTS; later < FRAGMENTS)
                        inputs_load(inputs[later], stages[phase - 1], later);
                }
#pragma unroll
                for (int n = 0; n < C::ROWS / 8; n++)
                    strip_sums[n * WARP] = *reinterpret_cast<float4 *>(sums[n]);
            }
        }
        if (count % 2 != parity)
            store();
    }
};

template <typename C>
static __global__ void __launch_bounds__(C::CONSUMERS + PRODUCERS)
    four_bit_kernel(const __grid_constant__ packed_gemm p)
{
    uint32_t rows = min(C::ROWS, p.gemm.rows - blockIdx.x * C::ROWS);
    uint32_t count = blocks_for(p.matrix.inputs, C::DEPTH);
    pdl_launch_dependents();
    if (warp_uniform(threadIdx.x) >= C::CONSUMERS) {
        producer<C>{p, rows}.run(count);
        return;
    }
    pdl_wait();
    if constexpr (C::STRIP_WARPS == 2)
        consumer<C>{p, rows}.run_pingpong(count);
    else
        consumer<C>{p, rows}.run_alone(count);
}

/* ---- Choosing a config ----------------------------------------------------------------------- */

template <typename C> static dim3 blocks_of(const packed_gemm &p)
{
    static_assert(WIDTH_MULTIPLE % (C::STRIPS * STRIP_CHANNELS) == 0);
    return {blocks_for(p.gemm.rows, C::ROWS), p.matrix.outputs / (C::STRIPS * STRIP_CHANNELS)};
}

/* Whether each block can have an SM to itself. */
template <typename C> static bool has_sm_per_block(const stream *stream, const packed_gemm &p)
{
    dim3 blocks = blocks_of<C>(p);
    return blocks.x * blocks.y <= stream->multiprocessors &&
           C::STAGES * C::stage_bytes(C::ROWS) + sizeof(typename C::shared_sums) <=
               stream->shared_bytes;
}

/* Blocks that start early go to the first SMs that fall idle, and then slow each other down. So if
 * each block could have its own SM, each asks for over half the shared memory, which keeps them
 * apart. */
template <typename C> static void config_launch(const stream *stream, const packed_gemm &p)
{
    uint32_t over_half = stream->shared_bytes / 2 + 1024;
    uint32_t bytes = C::STAGES * C::stage_bytes(p.gemm.rows);
    launch(stream, four_bit_kernel<C>,
           {blocks_of<C>(p), C::CONSUMERS + PRODUCERS,
            has_sm_per_block<C>(stream, p) ? max(bytes, over_half) : bytes,
            max(C::STAGES * C::stage_bytes(C::ROWS), over_half)},
           p);
}

/* Launches the first config in which each block has its own SM, or else the last config. */
template <typename C, typename... Others>
static void best_config_launch(const stream *stream, const packed_gemm &p)
{
    if constexpr (sizeof...(Others) > 0) {
        if (!has_sm_per_block<C>(stream, p))
            return best_config_launch<Others...>(stream, p);
    }
    config_launch<C>(stream, p);
}

template <typename T, int GROUP>
static void narrow_launch(const stream *stream, const packed_gemm &p)
{
    best_config_launch<config<T, 8, 2, 2, 512, 5, GROUP>, config<T, 8, 4, 1, 512, 3, GROUP>>(stream,
                                                                                             p);
}

void gemm_4_bit_launch(const stream *stream, packed_gemm p)
{
    with_16_bit_type(stream->dtype, [&](auto type) {
        using T = decltype(type);
        using pingpong_16 = config<T, 16, 2, 2, 256, 7, LEAST_GROUP>;
        using pingpong_32 = config<T, 32, 4, 2, 256, 5, LEAST_GROUP>;
        if (p.gemm.rows <= 8 && p.matrix.group_shift == CHUNK_SHIFT)
            narrow_launch<T, CHUNK_INPUTS>(stream, p);
        else if (p.gemm.rows <= 8)
            narrow_launch<T, LEAST_GROUP>(stream, p);
        else if (p.gemm.rows <= 16)
            best_config_launch<pingpong_16, config<T, 16, 4, 1, 256, 3, LEAST_GROUP>>(stream, p);
        else
            best_config_launch<pingpong_32, config<T, 32, 4, 1, 256, 3, LEAST_GROUP>>(stream, p);
    });
}

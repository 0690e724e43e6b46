/* Prefill attention on Hopper, for tiles of 128 queries. It gives the same bits as attention.cu.
 *
 * The kernel is persistent: one block stays on each SM, and claims tiles until none is left. The
 * first warpgroup is the producer. It loads a tile's queries into a pipeline of stages, and then
 * each chunk of the tile's keys and values. The other two warpgroups are consumers, with 64 queries
 * each. They do not wait for each other, so the softmax of one overlaps the GEMMs of the other. */
#include "kernels/cuda/attention/tile.cuh"
#include "kernels/cuda/hopper.cuh"

constexpr int CONSUMERS = 2 * WARPGROUP;
constexpr int THREADS = WARPGROUP + CONSUMERS;
constexpr int PRODUCER_REGISTERS = 24;
constexpr int CONSUMER_REGISTERS = 240;
constexpr uint32_t PRODUCER_BARRIER = 1;
constexpr int STAGES = 6;
constexpr uint32_t NO_STAGE = STAGES;
static_assert(WIDE_TILE_QUERIES == CONSUMERS / WARP * WARP_QUERIES && CHUNK_KEYS == PANEL_SIDE);

enum half_of_stage {
    KEYS,
    VALUES
};

template <int SIZE> struct shared_storage {
    panel stages[STAGES][2][SIZE / PANEL_SIDE];
    uint32_t items[STAGES]; /* for a stage of queries: tile * KV heads + KV head */
    barrier full[STAGES];
    barrier empty[STAGES];
};

static __device__ uint32_t item_count(const attention &a)
{
    return a.work.wide_tile_count * a.cache.kv_heads;
}

/* ---- Producers ------------------------------------------------------------------------------- */

/* A producer thread takes one pack from each of a few neighbouring rows. */
template <int SIZE> struct producer_rows {
    static constexpr int ROW_PACKS = SIZE / PACK;
    static constexpr int ROWS = PANEL_SIDE * ROW_PACKS / WARPGROUP;
    uint32_t index = threadIdx.x % ROW_PACKS;
    uint32_t first_row = threadIdx.x / ROW_PACKS * ROWS;

    template <typename T>
    __device__ void fetch(panel (&half)[SIZE / PANEL_SIDE], int i, const T *row, bool is_live) const
    {
        copy_start(half[index / 8].pack(first_row + i, index % 8), row + index * PACK, is_live);
    }
};

template <typename T, int SIZE>
static __device__ void queries_fetch(panel (&stage)[2][SIZE / PANEL_SIDE], const attention &a,
                                     const step_tile &tile, uint32_t kv_head)
{
    producer_rows<SIZE> rows;
#pragma unroll 1
    for (int i = 0; i < rows.ROWS; i++) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            query query = query_find(a, tile, kv_head, half * PANEL_SIDE + rows.first_row + i);
            rows.fetch(stage[half], i,
                       static_cast<const T *>(a.queries) + query_offset<SIZE>(a, query), true);
        }
    }
}

/* Positions past the tile's last key may hold anything, and so may blocks before its first key.
 * They load as zeros. */
template <typename T, bool GENERAL, int SIZE>
static __device__ void chunk_fetch(panel (&stage)[2][SIZE / PANEL_SIDE], const attention &a,
                                   const step_tile &tile, uint32_t kv_head, uint32_t first_key)
{
    constexpr int RUN = 4; /* keys that share a block at every block size */
    producer_rows<SIZE> rows;
#pragma unroll
    for (int run = 0; run < rows.ROWS; run += RUN) {
        uint32_t key = first_key + rows.first_row + run;
        if (GENERAL && key + RUN <= tile.first_key)
            key = tile.end_key;
        const T *keys = cache_key<T>(a.cache, a.cache.tables + tile.first_block, kv_head,
                                     key < tile.end_key ? key : 0);
        const T *values = cache_value(a.cache, keys);
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            rows.fetch(stage[KEYS], run + i, keys + i * SIZE, key + i < tile.end_key);
            rows.fetch(stage[VALUES], run + i, values + i * SIZE, key + i < tile.end_key);
        }
    }
}

/* Each block claims one item too many, and the last such claim wraps the counter to 0. */
static __device__ uint32_t item_claim(const attention &a, uint32_t &item)
{
    if (threadIdx.x == 0)
        item = atomicInc(a.next_tile, item_count(a) + gridDim.x - 1);
    named_barrier_sync<WARPGROUP>(PRODUCER_BARRIER);
    return item;
}

template <typename T, bool GENERAL, int SIZE>
static __device__ void producer_run(shared_storage<SIZE> &shared, const attention &a)
{
    pipeline_state<STAGES> at;
    auto stage_commit = [&] {
        barrier_arrive_after_copies(shared.full[at.stage]);
        if (threadIdx.x == 0)
            barrier_arrive(shared.full[at.stage]); /* for the item that it wrote */
    };
    auto stage_advance = [&] {
        stage_commit();
        at.advance();
        barrier_wait(shared.empty[at.stage], at.phase ^ 1);
    };
    for (uint32_t item; (item = item_claim(a, shared.items[at.stage])) < item_count(a);) {
        step_tile tile = a.work.wide_tiles[item / a.cache.kv_heads];
        uint32_t kv_head = item % a.cache.kv_heads;
        queries_fetch<T, SIZE>(shared.stages[at.stage], a, tile, kv_head);
        stage_advance();
        for (uint32_t key = GENERAL ? tile_start<GENERAL>(tile) : 0; key < tile.end_key;
             key += CHUNK_KEYS) {
            chunk_fetch<T, GENERAL, SIZE>(shared.stages[at.stage], a, tile, kv_head, key);
            stage_advance();
        }
    }
    stage_commit();
    copy_group_commit();
    copy_group_wait<0>();
}

/* ---- Consumers ------------------------------------------------------------------------------- */

template <typename T, int SIZE, bool GENERAL> struct consumer {
    static constexpr int PANELS = SIZE / PANEL_SIDE;
    static constexpr int PANEL_PACKS = sizeof(panel) / sizeof(uint4);

    shared_storage<SIZE> &shared;
    const attention &a;
    uint32_t group; /* 0 or 1 */
    pipeline_state<STAGES> at;
    query queries[2];
    uint32_t fragments[SIZE / 16][4];

    __device__ uint32_t stage_acquire()
    {
        uint32_t stage = at.stage;
        barrier_wait(shared.full[stage], at.phase);
        async_proxy_fence();
        at.advance();
        return stage;
    }

    /* Releases a stage that only wgmma has read. One lane arrives for the whole warp, which is
     * faster. */
    __device__ void stage_release(uint32_t stage)
    {
        __syncwarp();
        if (threadIdx.x % WARP == 0 && stage != NO_STAGE)
            barrier_arrive_for<WARP>(shared.empty[stage]);
    }

    __device__ void queries_read(uint32_t stage, const step_tile &tile, uint32_t kv_head)
    {
        uint32_t lane = threadIdx.x % WARP;
        uint32_t first = threadIdx.x % WARPGROUP / WARP * WARP_QUERIES;
#pragma unroll
        for (int k = 0; k < SIZE / 16; k++)
            fragments_load(fragments[k], shared.stages[stage][group][k / 4].pack(
                                             first + lane % 16, k % 4 * 2 + lane / 16));
#pragma unroll
        for (int side = 0; side < 2; side++)
            queries[side] =
                query_find(a, tile, kv_head, group * PANEL_SIDE + first + 8 * side + lane / 4);
    }

    __device__ void scores_start(chunk_scores &scores, uint32_t stage)
    {
        uint32_t keys = panel_offset(shared.stages[stage][KEYS][0]);
        wgmma_fence(scores);
#pragma unroll
        for (int k = 0; k < SIZE / 16; k++)
            wgmma_start<T, false>(scores, fragments[k], keys + k / 4 * PANEL_PACKS + k % 4 * 2,
                                  k > 0);
        wgmma_commit();
    }

    __device__ void values_start(softmax<SIZE> &part, const chunk_probabilities &probabilities,
                                 uint32_t stage)
    {
        uint32_t values = panel_offset(shared.stages[stage][VALUES][0]);
        wgmma_fence(part.values);
#pragma unroll
        for (int k = 0; k < CHUNK_KEYS / 16; k++) {
#pragma unroll
            for (int i = 0; i < PANELS; i++)
                wgmma_start<T, true>(part.values + 8 * i, probabilities[k],
                                     values + i * PANEL_PACKS + k * 16 * 8, true);
        }
        wgmma_commit();
    }

    __device__ void scores_finish(chunk_scores &scores, softmax<SIZE> &part, uint32_t key,
                                  float (&rescale)[2])
    {
        if (GENERAL && a.cap_scale != 0)
            scores_cap(scores, a.cap_scale);
        if (key + CHUNK_KEYS - 1 > queries[0].position)
            scores_mask(scores, queries, key);
        if (GENERAL && key < window_start(queries[1].position, a.window))
            scores_mask_window(scores, queries, key, a.window);
        softmax_update(scores, part, a.scale, rescale);
    }

    /* Each chunk's softmax overlaps the GEMM with the previous chunk's values. The wait for that
     * GEMM comes after a branch, or else the assembler would move it above the softmax. */
    __device__ void segment_attend(softmax<SIZE> &total, uint32_t key, uint32_t end_key)
    {
        softmax<SIZE> part;
        chunk_scores scores;
        chunk_probabilities probabilities;
        float rescale[2] = {};
        uint32_t values_stage = NO_STAGE;
        uint32_t scores_stage = stage_acquire();
        auto values_prepare = [&] {
            wgmma_wait<0>(part.values);
            stage_release(values_stage);
            values_stage = scores_stage;
            probabilities_round<T>(probabilities, scores);
            /* Late in a segment the maximum seldom moves. */
            if (__any_sync(ALL_LANES, rescale[0] != 1 || rescale[1] != 1))
                values_rescale(part, rescale);
        };

        scores_start(scores, scores_stage);
        wgmma_wait<0>(scores);
        scores_finish(scores, part, key, rescale);
        while ((key += CHUNK_KEYS) < end_key) {
            uint32_t next = stage_acquire();
            values_prepare();
            scores_stage = next;
            scores_start(scores, scores_stage);
            values_start(part, probabilities, values_stage);
            wgmma_wait<1>(scores);
            scores_finish(scores, part, key, rescale);
        }
        values_prepare();
        values_start(part, probabilities, values_stage);
        wgmma_wait<0>(part.values);
        stage_release(values_stage);
        segment_merge(total, part);
    }

    __device__ void run()
    {
        for (;;) {
            uint32_t stage = stage_acquire();
            uint32_t item = warp_uniform(shared.items[stage]);
            if (item >= item_count(a))
                return;
            step_tile tile = a.work.wide_tiles[item / a.cache.kv_heads];
            queries_read(stage, tile, item % a.cache.kv_heads);
            barrier_arrive(shared.empty[stage]); /* each lane after its own reads */

            softmax<SIZE> total;
            uint32_t end_key = warp_uniform(tile.end_key);
            uint32_t start = GENERAL ? warp_uniform(tile_start<GENERAL>(tile)) : 0;
            for (uint32_t key = start; key < end_key; key = segment_end(key))
                segment_attend(total, key, min(segment_end(key), end_key));
            output_store<T>(total, a, queries, warp_columns<SIZE>());
        }
    }
};

/* On other GPUs the launch bounds allow only one warp, which is how the host detects Hopper's
 * code. */
template <typename T, int SIZE, bool GENERAL>
static __global__ void __launch_bounds__(IS_HOPPER ? THREADS : WARP, 1)
    attention_wide_kernel(const __grid_constant__ attention a)
{
    shared_storage<SIZE> &shared = *dynamic_shared_aligned<shared_storage<SIZE>>();
    for (int stage = 0; threadIdx.x == 0 && stage < STAGES; stage++) {
        barrier_init(shared.full[stage], WARPGROUP + 1);
        barrier_init(shared.empty[stage], CONSUMERS);
    }
    __syncthreads();
    kernel_begin();
    uint32_t group = warp_uniform(threadIdx.x / WARPGROUP);
    if (group == 0) {
        registers_shrink<PRODUCER_REGISTERS>();
        producer_run<T, GENERAL>(shared, a);
    } else {
        registers_grow<CONSUMER_REGISTERS>();
        consumer<T, SIZE, GENERAL>{shared, a, group - 1}.run();
    }
}

bool attention_wide_exists()
{
    cudaFuncAttributes attributes = {};
    cudaFuncGetAttributes(&attributes, attention_wide_kernel<__half, 128, false>);
    return attributes.maxThreadsPerBlock >= THREADS;
}

template <typename T, int SIZE> static void size_launch(const stream *stream, const attention &a)
{
    uint32_t blocks = min(a.work.wide_tile_count * a.cache.kv_heads, stream->multiprocessors);
    launch(stream,
           attention_is_general(a) ? attention_wide_kernel<T, SIZE, true>
                                   : attention_wide_kernel<T, SIZE, false>,
           {blocks, THREADS, sizeof(shared_storage<SIZE>) + alignof(shared_storage<SIZE>)}, a);
}

void attention_wide_launch(const stream *stream, attention attention)
{
    if (attention.work.wide_tile_count == 0)
        return;
    with_type_and_head_size<64, 128>(
        stream->dtype, attention.cache.head_size, [&](auto type, auto size) {
            size_launch<decltype(type), decltype(size)::value>(stream, attention);
        });
}

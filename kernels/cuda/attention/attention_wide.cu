/* Prefill attention on Hopper, for tiles of 128 queries. It gives the bits of attention.cu.
 *
 * One block stays on each SM, and claims tiles until none is left. Its first warpgroup only loads:
 * into a ring of stages it puts a tile's queries, and then each chunk of its keys and values. The
 * other two take 64 queries each. They do not wait for each other, so one's softmax runs beside the
 * other's products. */
#include "kernels/cuda/attention/tile.cuh"
#include "kernels/cuda/hopper.cuh"

constexpr int WORKERS = 2 * WARPGROUP;
constexpr int THREADS = WARPGROUP + WORKERS;
constexpr int LOADER_REGISTERS = 24;
constexpr int WORKER_REGISTERS = 240;
constexpr uint32_t LOADERS_MEETING = 1;
constexpr int STAGES = 6;
constexpr uint32_t NO_STAGE = STAGES;
static_assert(WIDE_TILE_QUERIES == WORKERS / WARP * WARP_QUERIES && CHUNK_KEYS == PANEL_SIDE);

enum half_of_stage {
    KEYS,
    VALUES
};

template <int SIZE> struct ring {
    panel stages[STAGES][2][SIZE / PANEL_SIDE];
    uint32_t items[STAGES]; /* beside queries: tile * KV heads + KV head */
    barrier filled[STAGES];
    barrier emptied[STAGES];
};

static __device__ uint32_t item_count(const attention &a)
{
    return a.step.size.wide_tiles * a.cache.kv_heads;
}

/* ---- Loaders -------------------------------------------------------------------------------- */

/* A loader takes one pack from each of a few neighbouring rows. */
template <int SIZE> struct load_share {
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
    load_share<SIZE> share;
#pragma unroll 1
    for (int i = 0; i < share.ROWS; i++) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            query query = query_find(a, tile, kv_head, half * PANEL_SIDE + share.first_row + i);
            share.fetch(stage[half], i,
                        static_cast<const T *>(a.queries) + query_offset<SIZE>(a, query), true);
        }
    }
}

/* Slots past the tile's last key may hold anything, so they load as zeros. */
template <typename T, int SIZE>
static __device__ void chunk_fetch(panel (&stage)[2][SIZE / PANEL_SIDE], const attention &a,
                                   const step_tile &tile, uint32_t kv_head, uint32_t first_key)
{
    constexpr int RUN = 4; /* keys that no block size parts */
    load_share<SIZE> share;
#pragma unroll
    for (int run = 0; run < share.ROWS; run += RUN) {
        uint32_t key = first_key + share.first_row + run;
        const T *keys = cache_key<T>(a.cache, a.cache.tables + tile.first_block, kv_head,
                                     key < tile.end_key ? key : 0);
        const T *values = cache_value(a.cache, keys);
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            share.fetch(stage[KEYS], run + i, keys + i * SIZE, key + i < tile.end_key);
            share.fetch(stage[VALUES], run + i, values + i * SIZE, key + i < tile.end_key);
        }
    }
}

/* Each block claims one item too many, and the last such claim wraps the counter to 0. */
static __device__ uint32_t item_claim(const attention &a, uint32_t &item)
{
    if (threadIdx.x == 0)
        item = atomicInc(a.next_tile, item_count(a) + gridDim.x - 1);
    meeting_wait<WARPGROUP>(LOADERS_MEETING);
    return item;
}

template <typename T, bool SLIDES, int SIZE>
static __device__ void loader_run(ring<SIZE> &r, const attention &a)
{
    cursor<STAGES> at;
    auto stage_fill = [&] {
        barrier_arrive_after_copies(r.filled[at.stage]);
        if (threadIdx.x == 0)
            barrier_arrive(r.filled[at.stage]); /* for the item that it wrote */
    };
    auto stage_pass = [&] {
        stage_fill();
        at.advance();
        barrier_wait(r.emptied[at.stage], at.lap ^ 1);
    };
    for (uint32_t item; (item = item_claim(a, r.items[at.stage])) < item_count(a);) {
        step_tile tile = a.step.wide_tiles[item / a.cache.kv_heads];
        uint32_t kv_head = item % a.cache.kv_heads;
        queries_fetch<T, SIZE>(r.stages[at.stage], a, tile, kv_head);
        stage_pass();
        for (uint32_t key = SLIDES ? tile_start<SLIDES>(a, tile) : 0; key < tile.end_key;
             key += CHUNK_KEYS) {
            chunk_fetch<T, SIZE>(r.stages[at.stage], a, tile, kv_head, key);
            stage_pass();
        }
    }
    stage_fill();
    copy_group_close();
    copy_group_wait<0>();
}

/* ---- Workers -------------------------------------------------------------------------------- */

template <typename T, int SIZE, bool SLIDES> struct worker {
    static constexpr int PANELS = SIZE / PANEL_SIDE;
    static constexpr int PANEL_PACKS = sizeof(panel) / sizeof(uint4);

    ring<SIZE> &r;
    const attention &a;
    uint32_t group; /* 0 or 1 */
    cursor<STAGES> at;
    query queries[2];
    uint32_t fragments[SIZE / 16][4];

    __device__ uint32_t stage_take()
    {
        uint32_t stage = at.stage;
        barrier_wait(r.filled[stage], at.lap);
        panels_acquire();
        at.advance();
        return stage;
    }

    /* For a stage that only wgmma has read. One lane speaks for all, which is faster. */
    __device__ void stage_give(uint32_t stage)
    {
        __syncwarp();
        if (threadIdx.x % WARP == 0 && stage != NO_STAGE)
            barrier_arrive_for<WARP>(r.emptied[stage]);
    }

    __device__ void queries_take(uint32_t stage, const step_tile &tile, uint32_t kv_head)
    {
        uint32_t lane = threadIdx.x % WARP;
        uint32_t first = threadIdx.x % WARPGROUP / WARP * WARP_QUERIES;
#pragma unroll
        for (int k = 0; k < SIZE / 16; k++)
            fragments_load(fragments[k], r.stages[stage][group][k / 4].pack(first + lane % 16,
                                                                            k % 4 * 2 + lane / 16));
#pragma unroll
        for (int side = 0; side < 2; side++)
            queries[side] =
                query_find(a, tile, kv_head, group * PANEL_SIDE + first + 8 * side + lane / 4);
    }

    __device__ void scores_start(chunk_scores &scores, uint32_t stage)
    {
        uint32_t keys = panel_place(r.stages[stage][KEYS][0]);
        gemms_open(scores);
#pragma unroll
        for (int k = 0; k < SIZE / 16; k++)
            gemm_start<T, false>(scores, fragments[k], keys + k / 4 * PANEL_PACKS + k % 4 * 2,
                                 k > 0);
        gemms_close();
    }

    __device__ void values_start(softmax<SIZE> &part, const chunk_weights &weights, uint32_t stage)
    {
        uint32_t values = panel_place(r.stages[stage][VALUES][0]);
        gemms_open(part.values);
#pragma unroll
        for (int k = 0; k < CHUNK_KEYS / 16; k++) {
#pragma unroll
            for (int i = 0; i < PANELS; i++)
                gemm_start<T, true>(part.values + 8 * i, weights[k],
                                    values + i * PANEL_PACKS + k * 16 * 8, true);
        }
        gemms_close();
    }

    __device__ void scores_finish(chunk_scores &scores, softmax<SIZE> &part, uint32_t key,
                                  float (&kept)[2])
    {
        if (key + CHUNK_KEYS - 1 > queries[0].position)
            scores_mask(scores, queries, key);
        if (SLIDES && key < window_start(queries[1].position, a.window))
            scores_mask_old(scores, queries, key, a.window);
        scores_weigh(scores, part, a.scale, kept);
    }

    /* Each chunk's softmax runs while the values of the chunk before are added. The wait for those
     * is on the far side of a branch, or the assembler would lift it over the softmax. */
    __device__ void segment_attend(softmax<SIZE> &total, uint32_t key, uint32_t end_key)
    {
        softmax<SIZE> part;
        chunk_scores scores;
        chunk_weights weights;
        float kept[2] = {};
        uint32_t adding = NO_STAGE;
        uint32_t weighed = stage_take();
        auto values_prepare = [&] {
            gemms_wait<0>(part.values);
            stage_give(adding);
            adding = weighed;
            weights_round<T>(weights, scores);
            /* Late in a segment the maximum seldom moves. */
            if (__any_sync(ALL_LANES, kept[0] != 1 || kept[1] != 1))
                values_rescale(part, kept);
        };

        scores_start(scores, weighed);
        gemms_wait<0>(scores);
        scores_finish(scores, part, key, kept);
        while ((key += CHUNK_KEYS) < end_key) {
            uint32_t next = stage_take();
            values_prepare();
            weighed = next;
            scores_start(scores, weighed);
            values_start(part, weights, adding);
            gemms_wait<1>(scores);
            scores_finish(scores, part, key, kept);
        }
        values_prepare();
        values_start(part, weights, adding);
        gemms_wait<0>(part.values);
        stage_give(adding);
        segment_fold(total, part);
    }

    __device__ void run()
    {
        for (;;) {
            uint32_t stage = stage_take();
            uint32_t item = warp_uniform(r.items[stage]);
            if (item >= item_count(a))
                return;
            step_tile tile = a.step.wide_tiles[item / a.cache.kv_heads];
            queries_take(stage, tile, item % a.cache.kv_heads);
            barrier_arrive(r.emptied[stage]); /* each lane after its own reads */

            softmax<SIZE> total;
            uint32_t end_key = warp_uniform(tile.end_key);
            uint32_t start = SLIDES ? warp_uniform(tile_start<SLIDES>(a, tile)) : 0;
            for (uint32_t key = start; key < end_key; key = segment_end(key))
                segment_attend(total, key, min(segment_end(key), end_key));
            output_store<T>(total, a, queries);
        }
    }
};

/* Elsewhere than on Hopper it takes no block of this size, which is how the host can tell. */
template <typename T, int SIZE, bool SLIDES>
static __global__ void __launch_bounds__(IS_HOPPER ? THREADS : WARP, 1)
    attention_wide_kernel(const __grid_constant__ attention a)
{
    ring<SIZE> &r = *dynamic_shared_aligned<ring<SIZE>>();
    for (int stage = 0; threadIdx.x == 0 && stage < STAGES; stage++) {
        barrier_init(r.filled[stage], WARPGROUP + 1);
        barrier_init(r.emptied[stage], WORKERS);
    }
    __syncthreads();
    kernel_begin();
    uint32_t group = warp_uniform(threadIdx.x / WARPGROUP);
    if (group == 0) {
        registers_shrink<LOADER_REGISTERS>();
        loader_run<T, SLIDES>(r, a);
    } else {
        registers_grow<WORKER_REGISTERS>();
        worker<T, SIZE, SLIDES>{r, a, group - 1}.run();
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
    uint32_t blocks = min(a.step.size.wide_tiles * a.cache.kv_heads, stream->multiprocessors);
    launch(stream,
           a.window == WINDOW_WHOLE ? attention_wide_kernel<T, SIZE, false>
                                    : attention_wide_kernel<T, SIZE, true>,
           {blocks, THREADS, sizeof(ring<SIZE>) + alignof(ring<SIZE>)}, a);
}

void attention_wide_launch(const stream *stream, attention attention)
{
    if (attention.step.size.wide_tiles == 0)
        return;
    with_tile_form(stream->dtype, attention.cache.head_size, [&](auto type, auto size) {
        size_launch<decltype(type), decltype(size)::value>(stream, attention);
    });
}

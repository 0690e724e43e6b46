/* Paged causal attention on tensor cores, for large heads.
 *
 * One warp's registers cannot hold the results of 16 such queries, so a team of warps shares them.
 * Each warp of a team scores some of a chunk's keys, and the team exchanges the scores in shared
 * memory. Each warp then runs the whole softmax, and adds up some of the values' columns. No sum is
 * divided among warps, so the bits do not depend on the shape of a block. */
#include "kernels/cuda/attention/piece_loader.cuh"

constexpr size_t SM86_SHARED_BYTES = 99 << 10; /* the least of any GPU with tensor cores */
/* A step with more keys than this in its first segments would push them out of L2 unread. */
constexpr uint32_t PREFETCH_MAX_BYTES = 16 << 20;

template <int SIZE_, bool IS_WIDE_> struct block_shape {
    static constexpr int SIZE = SIZE_;
    static constexpr bool IS_WIDE = IS_WIDE_;
    static constexpr int QUERIES =
        IS_WIDE ? LARGE_HEAD_WIDE_TILE_ELEMENTS / SIZE : LARGE_HEAD_TILE_QUERIES;
    static constexpr int WARPS = IS_WIDE ? 8 : 4;
    static constexpr int THREADS = WARPS * WARP;
    static constexpr int TEAMS = QUERIES / WARP_QUERIES;
    static constexpr int TEAM_WARPS = WARPS / TEAMS;
    static constexpr int PIECE_COLUMNS = 128;
    static constexpr int STAGES = IS_WIDE ? 3 : 4;
};

template <typename Pieces, typename Shape> struct shared_storage {
    swizzled<Shape::QUERIES, Shape::SIZE> queries;
    float4 scores[Shape::TEAMS][CHUNK_KEYS / 8][WARP]; /* as the lanes hold them */
    Pieces pieces;
};

/* One warp's work on one tile. */
template <typename T, typename Pieces, typename Shape> struct tile_warp {
    static constexpr int PIECES = Shape::SIZE / Shape::PIECE_COLUMNS;
    static constexpr int OWN_KEYS = CHUNK_KEYS / Shape::TEAM_WARPS;
    static constexpr int OWN_COLUMNS = Shape::PIECE_COLUMNS / Shape::TEAM_WARPS; /* of a piece */
    using columns = warp_columns<Shape::SIZE, OWN_COLUMNS, Shape::PIECE_COLUMNS>;
    using piece = typename Pieces::piece;

    shared_storage<Pieces, Shape> &shared;
    const attention &a;
    const step_tile &tile;
    uint32_t kv_head;
    uint32_t lane = threadIdx.x % WARP;
    uint32_t team = threadIdx.x / WARP / Shape::TEAM_WARPS;
    uint32_t member = threadIdx.x / WARP % Shape::TEAM_WARPS;
    piece_loader<Pieces, Shape> loader = {shared.pieces, {{a, tile, kv_head}}};

    __device__ void queries_fetch()
    {
        constexpr int ROW_THREADS = Shape::THREADS / Shape::QUERIES;
        uint32_t row = threadIdx.x / ROW_THREADS;
        const T *source = static_cast<const T *>(a.queries) +
                          query_offset<Shape::SIZE>(a, query_find(a, tile, kv_head, row));
#pragma unroll
        for (int i = 0; i < Shape::SIZE / PACK; i += ROW_THREADS) {
            uint32_t index = i + threadIdx.x % ROW_THREADS;
            copy_start(shared.queries.pack(row, index), source + index * PACK, true);
        }
    }

    /* Takes the pieces of a chunk's keys. The team's scores are complete after the next `take`. */
    __device__ void scores_write()
    {
        float scores[OWN_KEYS / 8][4] = {};
#pragma unroll 1
        for (int i = 0; i < PIECES; i++) {
            piece &keys = loader.take();
#pragma unroll
            for (int k = 0; k < Shape::PIECE_COLUMNS / 16; k++) {
                uint32_t queries[4];
                fragments_load(queries, shared.queries.pack(team * WARP_QUERIES + lane % 16,
                                                            2 * k + lane / 16) +
                                            i * Shape::PIECE_COLUMNS / PACK);
#pragma unroll
                for (int n = 0; n < OWN_KEYS / 16; n++) {
                    uint32_t f[4];
                    fragments_load(f, keys.pack(member * OWN_KEYS + lane / 16 * 8 + lane % 8,
                                                2 * k + lane / 8 % 2) +
                                          16 * n * Shape::PIECE_COLUMNS / PACK);
                    mma<T>(scores[2 * n], queries, f[0], f[1]);
                    mma<T>(scores[2 * n + 1], queries, f[2], f[3]);
                }
            }
        }
        if (a.cap_scale != 0)
            scores_cap(scores, a.cap_scale);
#pragma unroll
        for (int n = 0; n < OWN_KEYS / 8; n++)
            shared.scores[team][member * OWN_KEYS / 8 + n][lane] = {scores[n][0], scores[n][1],
                                                                    scores[n][2], scores[n][3]};
    }

    __device__ void softmax_run(chunk_probabilities &probabilities, softmax<columns::COUNT> &part,
                                const query (&queries)[2], uint32_t key)
    {
        chunk_scores scores;
#pragma unroll
        for (int n = 0; n < CHUNK_KEYS / 8; n++) {
            float4 four = shared.scores[team][n][lane];
            scores[n][0] = four.x;
            scores[n][1] = four.y;
            scores[n][2] = four.z;
            scores[n][3] = four.w;
        }
        if (key + CHUNK_KEYS - 1 > queries[0].position)
            scores_mask(scores, queries, key);
        if (key < window_start(queries[1].position, a.window))
            scores_mask_window(scores, queries, key, a.window);
        float rescale[2];
        softmax_update(scores, part, a.scale, rescale);
        values_rescale(part, rescale);
        probabilities_round<T>(probabilities, scores);
    }

    __device__ void values_add(float (*sums)[4], const chunk_probabilities &probabilities,
                               piece &values)
    {
#pragma unroll
        for (int k = 0; k < CHUNK_KEYS / 16; k++) {
#pragma unroll
            for (int n = 0; n < OWN_COLUMNS / 16; n++) {
                uint32_t f[4];
                fragments_load_transposed(
                    f, values.pack(lane % 16, member * OWN_COLUMNS / PACK + 2 * n + lane / 16) +
                           16 * k * Shape::PIECE_COLUMNS / PACK);
                mma<T>(sums[2 * n], probabilities[k], f[0], f[1]);
                mma<T>(sums[2 * n + 1], probabilities[k], f[2], f[3]);
            }
        }
    }

    __device__ void run()
    {
        queries_fetch();
        loader.start();
        uint32_t own_query = team * WARP_QUERIES + lane / 4;
        query queries[2] = {query_find(a, tile, kv_head, own_query),
                            query_find(a, tile, kv_head, own_query + 8)};
        softmax<columns::COUNT> total;
        softmax<columns::COUNT> part;
        for (uint32_t key = tile_start<true>(tile); key < tile.end_key; key += CHUNK_KEYS) {
            scores_write();
            chunk_probabilities probabilities;
#pragma unroll
            for (int i = 0; i < PIECES; i++) {
                piece &values = loader.take();
                if (i == 0)
                    softmax_run(probabilities, part, queries, key);
                values_add(part.values + i * OWN_COLUMNS / 8, probabilities, values);
            }
            if (key + CHUNK_KEYS >= min(segment_end(key), tile.end_key)) {
                segment_merge(total, part);
                part = {};
            }
        }
        if (Shape::IS_WIDE || tile.partial == TILE_WHOLE)
            output_store<T>(total, a, queries, columns{member * OWN_COLUMNS});
        else
            partial_store(total, a, tile, queries, columns{member * OWN_COLUMNS});
    }
};

template <typename T, typename Pieces, typename Shape>
static __global__ void __launch_bounds__(Shape::THREADS, Shape::IS_WIDE ? 1 : TILE_BLOCKS_PER_SM)
    attention_large_kernel(const __grid_constant__ attention a)
{
    constexpr uint32_t SEGMENT_BYTES = 2 * SEGMENT_SHORT_KEYS * Shape::SIZE * sizeof(T);
    pdl_launch_dependents();
    tile_array list =
        Shape::IS_WIDE ? tile_array{a.work.wide_tiles, a.work.wide_tile_count} : narrow_tiles(a);
    uint32_t kv_heads = a.cache.kv_heads;
    uint32_t items = list.count * kv_heads;
    if (!Shape::IS_WIDE && blockIdx.x < items && items <= PREFETCH_MAX_BYTES / SEGMENT_BYTES)
        kv_source<true>{a, list.tiles[blockIdx.x / kv_heads], blockIdx.x % kv_heads}.prefetch<T>();
    pdl_wait();
    auto &shared = *dynamic_shared<shared_storage<Pieces, Shape>>();
    for (uint32_t item = blockIdx.x; item < items; item += gridDim.x) {
        step_tile tile = list.tiles[item / kv_heads];
        tile_warp<T, Pieces, Shape>{shared, a, tile, item % kv_heads}.run();
        __syncthreads();
    }
}

template <typename T, typename Pieces, typename Shape>
static void pieces_launch(const stream *stream, const attention &a, uint32_t tiles)
{
    constexpr size_t SHARED_BYTES = sizeof(shared_storage<Pieces, Shape>);
    static_assert(SHARED_BYTES <= SM86_SHARED_BYTES);
    launch(stream, attention_large_kernel<T, Pieces, Shape>,
           {tiles * a.cache.kv_heads, Shape::THREADS, SHARED_BYTES}, a);
}

template <typename T, typename Shape>
static void shape_launch(const stream *stream, const attention &a, uint32_t tiles)
{
    if (tiles == 0)
        return;
    if (a.cache.is_fp8)
        pieces_launch<T, fp8_pieces<T, Shape>, Shape>(stream, a, tiles);
    else
        pieces_launch<T, plain_pieces<T, Shape>, Shape>(stream, a, tiles);
}

void attention_large_launch(const stream *stream, attention a)
{
    with_type_and_head_size<256, 512>(stream->dtype, a.cache.head_size, [&](auto type, auto size) {
        using T = decltype(type);
        constexpr int SIZE = decltype(size)::value;
        shape_launch<T, block_shape<SIZE, false>>(stream, a, a.work.tile_count);
        shape_launch<T, block_shape<SIZE, true>>(stream, a, a.work.wide_tile_count);
    });
}

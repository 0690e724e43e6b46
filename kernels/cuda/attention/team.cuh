/* A block's work on a tile of attention, in which a *team* of warps shares each 16 queries. One
 * warp's registers could not hold the results of a large head, and a tile of 16 queries or fewer
 * would leave the other warps idle.
 *
 * Each warp of a team scores some of a chunk's keys, and the team exchanges the scores in shared
 * memory. Each warp then runs the whole softmax, and adds up some of the values' columns. No sum is
 * divided among warps, so the bits are those that a single warp gives. */
#pragma once

#include "kernels/cuda/attention/piece_loader.cuh"

template <int SIZE_, int TEAMS_, int TEAM_WARPS_, int STAGES_> struct team_shape {
    static constexpr int SIZE = SIZE_;
    static constexpr int TEAMS = TEAMS_;
    static constexpr int TEAM_WARPS = TEAM_WARPS_;
    static constexpr int STAGES = STAGES_;
    static constexpr int QUERIES = TEAMS * WARP_QUERIES;
    static constexpr int THREADS = TEAMS * TEAM_WARPS * WARP;
};

/* For a tile of up to 16 queries. */
template <int SIZE> using single_team = team_shape<SIZE, 1, 4, 4>;

template <typename Pieces, typename Shape> struct team_storage {
    swizzled<Shape::QUERIES, Shape::SIZE> queries;
    float4 scores[Shape::TEAMS][CHUNK_KEYS / 8][WARP]; /* as the lanes hold them */
    Pieces pieces;
};

/* One warp's work on one tile. */
template <typename T, typename Pieces, typename Shape> struct team_warp {
    static constexpr int PIECES = Shape::SIZE / PIECE_COLUMNS;
    static constexpr int OWN_KEYS = CHUNK_KEYS / Shape::TEAM_WARPS;
    static constexpr int OWN_COLUMNS = PIECE_COLUMNS / Shape::TEAM_WARPS; /* of a piece */
    using columns = warp_columns<Shape::SIZE, OWN_COLUMNS, PIECE_COLUMNS>;

    team_storage<Pieces, Shape> &shared;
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
            for (int k = 0; k < PIECE_COLUMNS / 16; k++) {
                uint32_t queries[4];
                fragments_load(queries, shared.queries.pack(team * WARP_QUERIES + lane % 16,
                                                            2 * k + lane / 16) +
                                            i * PIECE_COLUMNS / PACK);
#pragma unroll
                for (int n = 0; n < OWN_KEYS / 16; n++) {
                    uint32_t f[4];
                    fragments_load(f, keys.pack(member * OWN_KEYS + lane / 16 * 8 + lane % 8,
                                                2 * k + lane / 8 % 2) +
                                          16 * n * PIECE_COLUMNS / PACK);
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
                           16 * k * PIECE_COLUMNS / PACK);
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
        if (Shape::TEAMS > 1 || tile.partial == TILE_WHOLE)
            output_store<T>(total, a, queries, columns{member * OWN_COLUMNS});
        else
            partial_store(total, a, tile, queries, columns{member * OWN_COLUMNS});
    }
};

/* Every thread of the block calls this. */
template <typename T, typename Pieces, typename Shape>
__device__ inline void team_attend(const attention &a, const step_tile &tile, uint32_t kv_head)
{
    team_warp<T, Pieces, Shape>{*dynamic_shared<team_storage<Pieces, Shape>>(), a, tile, kv_head}
        .run();
    __syncthreads();
}

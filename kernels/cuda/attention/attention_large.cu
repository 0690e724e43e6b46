/* Paged causal attention on tensor cores, for large heads. A narrow tile has one team of warps, and
 * a wide tile has several. */
#include "kernels/cuda/attention/team.cuh"

constexpr size_t SM86_SHARED_BYTES = 99 << 10; /* the least of any GPU with tensor cores */
/* A step with more keys than this in its first segments would push them out of L2 unread. */
constexpr uint32_t PREFETCH_MAX_BYTES = 16 << 20;

constexpr int WIDE_WARPS = 8;

template <int SIZE, int TEAMS = LARGE_HEAD_WIDE_TILE_ELEMENTS / SIZE / WARP_QUERIES>
using several_teams = team_shape<SIZE, TEAMS, WIDE_WARPS / TEAMS, 3>;

static_assert(single_team<256>::QUERIES == LARGE_HEAD_TILE_QUERIES);

template <typename T, typename Pieces, typename Shape>
static __global__ void __launch_bounds__(Shape::THREADS, Shape::TEAMS > 1 ? 1 : TILE_BLOCKS_PER_SM)
    attention_large_kernel(const __grid_constant__ attention a)
{
    constexpr bool IS_WIDE = Shape::TEAMS > 1;
    constexpr uint32_t SEGMENT_BYTES = 2 * SEGMENT_SHORT_KEYS * Shape::SIZE * sizeof(T);
    pdl_launch_dependents();
    tile_array list =
        IS_WIDE ? tile_array{a.work.wide_tiles, a.work.wide_tile_count} : narrow_tiles(a);
    uint32_t kv_heads = a.cache.kv_heads;
    uint32_t items = list.count * kv_heads;
    if (!IS_WIDE && blockIdx.x < items && items <= PREFETCH_MAX_BYTES / SEGMENT_BYTES)
        kv_source<true>{a, list.tiles[blockIdx.x / kv_heads], blockIdx.x % kv_heads}.prefetch<T>();
    pdl_wait();
    for (uint32_t item = blockIdx.x; item < items; item += gridDim.x) {
        step_tile tile = list.tiles[item / kv_heads];
        team_attend<T, Pieces, Shape>(a, tile, item % kv_heads);
    }
}

template <typename T, typename Pieces, typename Shape>
static void pieces_launch(const stream *stream, const attention &a, uint32_t tiles)
{
    constexpr size_t SHARED_BYTES = sizeof(team_storage<Pieces, Shape>);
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
        shape_launch<T, single_team<SIZE>>(stream, a, a.work.tile_count);
        shape_launch<T, several_teams<SIZE>>(stream, a, a.work.wide_tile_count);
    });
}

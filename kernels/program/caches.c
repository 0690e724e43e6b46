/* Divides a program's KV layers among caches.
 *
 * Layers with different windows free their blocks at different times, so they cannot share a cache.
 * Every block has room for the same number of layers, so that any cache can use any block. For
 * example, with 8 layers of full attention and 24 with a sliding window, a block holds 8 layers.
 * There is then one cache for full attention, and three for the window. */
#include "kernels/program.h"

#include <string.h>

#include "runtime/integer.h"

enum {
    TYPICAL_CONTEXT = 32768,
};

/* The layers that share one window size. */
struct kind {
    uint32_t window;
    uint32_t layers;
};

struct kinds {
    struct kind list[MAX_CACHES];
    uint32_t count;
};

static bool kinds_find(struct kinds *kinds, const struct program *program, struct error *error)
{
    *kinds = (struct kinds){0};
    struct heads heads = program_heads(program);
    for (uint32_t i = 0; i < program->kv_layer_count; i++) {
        const struct kv_layer *layer = &program->kv_layers[i];
        uint32_t kind = 0;
        while (kind < kinds->count && kinds->list[kind].window != layer->window)
            kind++;
        if (kind == MAX_CACHES)
            return error_set(error, TROUPE_UNSUPPORTED,
                             "the layers have more than %d different windows", MAX_CACHES);
        if (memcmp(&layer->heads, &heads, sizeof heads) != 0)
            return error_set(error, TROUPE_UNSUPPORTED,
                             "attention layer %u has other heads than the first", i);
        kinds->count = MAX(kinds->count, kind + 1);
        kinds->list[kind].window = layer->window;
        kinds->list[kind].layers++;
    }
    return true;
}

static uint32_t caches_needed(const struct kinds *kinds, uint32_t block_layers)
{
    uint32_t caches = 0;
    for (uint32_t kind = 0; kind < kinds->count; kind++)
        caches += divide_up(kinds->list[kind].layers, block_layers);
    return caches;
}

/* The KV that a typical sequence holds, in tokens times layers. The last cache of a kind may leave
 * some layers of its blocks unused, and those count too. */
static uint64_t sequence_size(const struct kinds *kinds, uint32_t block_layers)
{
    uint64_t size = 0;
    for (const struct kind *kind = kinds->list; kind < kinds->list + kinds->count; kind++)
        size += round_up(kind->layers, block_layers) * MIN(kind->window, TYPICAL_CONTEXT);
    return size;
}

/* Of equally good sizes, the largest needs the fewest caches. */
static uint32_t block_layers_choose(const struct kinds *kinds, uint32_t layers)
{
    uint32_t best = layers;
    for (uint32_t size = layers; size > 0 && caches_needed(kinds, size) <= MAX_CACHES; size--) {
        if (sequence_size(kinds, size) < sequence_size(kinds, best))
            best = size;
    }
    return best;
}

static void kind_assign(struct program *program, uint32_t window)
{
    struct cache_set *caches = &program->caches;
    uint32_t assigned = 0;
    for (uint32_t i = 0; i < program->kv_layer_count; i++) {
        struct kv_layer *layer = &program->kv_layers[i];
        if (layer->window != window)
            continue;
        layer->block_layer = assigned++ % program->block_layers;
        if (layer->block_layer == 0)
            caches->windows[caches->count++] = window;
        layer->cache = caches->count - 1;
    }
}

bool program_assign_caches(struct program *program, struct error *error)
{
    struct kinds kinds;
    if (!kinds_find(&kinds, program, error))
        return false;
    program->block_layers = block_layers_choose(&kinds, program->kv_layer_count);
    program->caches = (struct cache_set){0};
    for (uint32_t kind = 0; kind < kinds.count; kind++)
        kind_assign(program, kinds.list[kind].window);
    return true;
}

/* Divides a program's KV layers among caches.
 *
 * Layers with different windows free their blocks at different times, so they cannot share a cache.
 * Nor do layers with different heads share one. All blocks have the same size, so that any cache
 * can use any block. For example, with 8 layers of full attention and 24 of the same size with a
 * sliding window, a block holds 8 layers. There is then one cache for full attention, and three for
 * the window. */
#include "kernels/program.h"

#include <string.h>

#include "runtime/integer.h"

enum {
    LONG_CONTEXT = 32768,
};

/* Each cache adds block tables to every step, so it must save this share of the memory. */
#define CACHE_COST 0.02

/* The layers that have one window and the same heads. */
struct kind {
    const struct kv_layer *first;
    uint32_t layers;
};

struct kinds {
    struct kind list[MAX_CACHES];
    uint32_t count;
};

static bool kind_has(const struct kind *kind, const struct kv_layer *layer)
{
    return kind->first->window == layer->window &&
           memcmp(&kind->first->heads, &layer->heads, sizeof layer->heads) == 0;
}

/* In this file, a size counts the elements of one token's keys. */
static uint64_t kind_layer_size(const struct kind *kind)
{
    return (uint64_t)kind->first->heads.kv * kind->first->heads.size;
}

static bool kinds_find(struct kinds *kinds, const struct program *program, struct error *error)
{
    *kinds = (struct kinds){0};
    for (uint32_t i = 0; i < program->kv_layer_count; i++) {
        const struct kv_layer *layer = &program->kv_layers[i];
        uint32_t kind = 0;
        while (kind < kinds->count && !kind_has(&kinds->list[kind], layer))
            kind++;
        if (kind == MAX_CACHES)
            return error_set(error, TROUPE_UNSUPPORTED,
                             "the layers have more than %d different windows or sizes of heads",
                             MAX_CACHES);
        if (kind == kinds->count)
            kinds->list[kinds->count++].first = layer;
        kinds->list[kind].layers++;
    }
    return true;
}

/* Multiplies the memory for a token of a short sequence by the memory for a long sequence, so that
 * a saving in either counts alike. Room that a cache leaves unused in its blocks counts too. */
static double capacity_cost(const struct kinds *kinds, uint64_t capacity)
{
    double caches = 0;
    double long_tokens = 0;
    for (const struct kind *kind = kinds->list; kind < kinds->list + kinds->count; kind++) {
        uint64_t block_layers = capacity / kind_layer_size(kind);
        if (block_layers == 0)
            return INFINITY;
        double needed = (double)divide_up(kind->layers, block_layers);
        caches += needed;
        long_tokens += needed * MIN(kind->first->window, LONG_CONTEXT);
    }
    if (caches > MAX_CACHES)
        return INFINITY;
    double size = (double)capacity;
    return caches * size * long_tokens * size * (1 + CACHE_COST * caches);
}

/* The best block is exactly as large as some number of layers of one kind. */
static uint64_t capacity_choose(const struct kinds *kinds)
{
    uint64_t best = 0;
    for (const struct kind *kind = kinds->list; kind < kinds->list + kinds->count; kind++) {
        for (uint32_t layers = kind->layers; layers > 0; layers--) {
            uint64_t size = layers * kind_layer_size(kind);
            if (capacity_cost(kinds, size) < capacity_cost(kinds, best))
                best = size;
        }
    }
    return best;
}

static void kind_assign(struct program *program, const struct kind *kind, uint64_t capacity)
{
    struct cache_set *caches = &program->caches;
    uint32_t next = 0;
    for (uint32_t i = 0; i < program->kv_layer_count; i++) {
        struct kv_layer *layer = &program->kv_layers[i];
        if (!kind_has(kind, layer))
            continue;
        if (next == 0)
            caches->windows[caches->count++] = layer->window;
        layer->cache = caches->count - 1;
        layer->block_layer = next++;
        if (next == capacity / kind_layer_size(kind))
            next = 0;
    }
}

bool program_assign_caches(struct program *program, struct error *error)
{
    struct kinds kinds;
    if (!kinds_find(&kinds, program, error))
        return false;
    uint64_t capacity = capacity_choose(&kinds);
    program->caches = (struct cache_set){0};
    for (uint32_t kind = 0; kind < kinds.count; kind++)
        kind_assign(program, &kinds.list[kind], capacity);
    return true;
}

/* How KV layers are divided among caches, and where they then lie in a block. */
#include <criterion/criterion.h>

#include "kernels/program.h"
#include "kernels/program/block_layout.h"
#include "runtime/allocator.h"
#include "runtime/integer.h"

static struct arena arena = {.allocator = &allocator_system};

static void teardown(void)
{
    arena_free(&arena);
}

TestSuite(caches, .timeout = 60, .fini = teardown);

/* Every `period`th layer sees the whole context, and the others have a window. */
struct design {
    uint32_t layers;
    uint32_t period;
    struct heads window_heads;
    struct heads whole_heads;
};

static struct program caches_assign(struct design design)
{
    struct program program = {.arena = &arena};
    for (uint32_t i = 1; i <= design.layers; i++) {
        bool is_whole = i % design.period == 0;
        program_add_kv_layer(&program, is_whole ? design.whole_heads : design.window_heads,
                             is_whole ? WINDOW_WHOLE : 1024);
    }
    struct error error;
    cr_assert(program_assign_caches(&program, &error), "%s", error.message);
    return program;
}

/* Units of one cache have one size, so two overlap only if they have the same place. */
static bool layers_have_own_places(const struct program *program, uint32_t element_bytes)
{
    struct block_layout layout = block_layout_of(program, BLOCK_UNIT_LAYER, element_bytes);
    uint64_t taken[MAX_CACHES] = {0};
    for (uint32_t i = 0; i < program->kv_layer_count; i++) {
        const struct kv_layer *layer = &program->kv_layers[i];
        uint64_t bytes = 2ULL * layer->heads.kv *
                         (element_bytes == 1 ? layer->heads.size + 4 : 2 * layer->heads.size);
        if (layer->cache >= program->caches.count ||
            program->caches.windows[layer->cache] != layer->window)
            return false;
        struct block_place place = block_layout_find(&layout, layer->cache, layer->block_layer);
        uint64_t bit = UINT64_C(1) << (place.offset / bytes * layout.planes + place.plane);
        if (place.plane >= layout.planes || place.offset % bytes ||
            place.offset + bytes > layout.cell_bytes || taken[layer->cache] & bit)
            return false;
        taken[layer->cache] |= bit;
    }
    return true;
}

Test(caches, each_layer_has_its_own_place_in_a_cache_of_its_window)
{
    static const struct heads whole_heads[] = {{8, 4, 8}, {8, 1, 16}, {8, 2, 24}, {8, 8, 64}};
    for (size_t i = 0; i < COUNT_OF(whole_heads); i++) {
        for (uint32_t layers = 1; layers <= 64; layers++) {
            for (uint32_t period = 1; period <= layers + 1; period++) {
                struct program program =
                    caches_assign((struct design){layers, period, {8, 4, 8}, whole_heads[i]});
                bool is_right = program.caches.count <= MAX_CACHES &&
                                layers_have_own_places(&program, 2) &&
                                layers_have_own_places(&program, 1);
                /* A shard keeps the caches, though its layers' sizes have another ratio. */
                for (uint32_t layer = 0; layer < layers; layer++)
                    program.kv_layers[layer].heads.kv = 1;
                if (!is_right || !layers_have_own_places(&program, 2))
                    cr_assert_fail("heads %zu, %u layers, one in %u whole", i, layers, period);
            }
        }
    }
}

Test(caches, blocks_leave_little_room_unused)
{
    const struct heads same = {32, 8, 128};
    const struct {
        struct design design;
        uint32_t caches;
        uint32_t planes;
        uint64_t token_bytes; /* in a block of 16-bit elements */
    } cases[] = {
        {{32, 1, same, same}, 1, 32, 32ULL * 4096},
        {{32, 33, same, same}, 1, 32, 32ULL * 4096},
        {{24, 2, same, same}, 2, 12, 12ULL * 4096},
        {{32, 4, same, same}, 4, 8, 8ULL * 4096},
        {{62, 6, same, same}, 6, 11, 11ULL * 4096},
        {{30, 6, {16, 8, 256}, {16, 2, 512}}, 10, 3, 3ULL * 8192},   /* Gemma-4-26B-A4B */
        {{60, 6, {32, 16, 256}, {32, 4, 512}}, 11, 5, 5ULL * 16384}, /* Gemma-4-31B */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct program program = caches_assign(cases[i].design);
        struct block_layout layout = block_layout_of(&program, BLOCK_UNIT_LAYER, 2);
        cr_expect(program.caches.count == cases[i].caches && layout.planes == cases[i].planes &&
                      block_layout_bytes(&layout) == cases[i].token_bytes,
                  "case %zu has %u caches, and %u planes of %llu bytes", i, program.caches.count,
                  layout.planes, (unsigned long long)layout.cell_bytes);
    }
}

Test(caches, too_many_kinds_of_layers_are_refused)
{
    struct program program = {.arena = &arena};
    for (uint32_t i = 0; i <= MAX_CACHES; i++)
        program_add_kv_layer(&program, (struct heads){4, 2, 8}, 16 + i);
    struct error error;
    cr_assert_not(program_assign_caches(&program, &error));
    cr_assert_str_eq(error.message,
                     "the layers have more than 16 different windows or sizes of heads");
}

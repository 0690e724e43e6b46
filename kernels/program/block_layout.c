/* Chooses the number of planes. Every rank has the same caches but its own heads, so each rank has
 * its own layout. */
#include "kernels/program/block_layout.h"

#include "kernels/program.h"
#include "runtime/integer.h"

static uint64_t cell_bytes(const struct block_layout *layout, uint32_t planes)
{
    uint64_t bytes = 0;
    for (uint32_t cache = 0; cache < MAX_CACHES; cache++)
        bytes = MAX(bytes, divide_up(layout->units[cache], planes) * layout->unit_bytes[cache]);
    return bytes;
}

struct block_layout block_layout_of(const struct program *program, enum block_unit unit,
                                    uint32_t element_bytes)
{
    struct block_layout layout = {.planes = 1};
    for (uint32_t i = 0; i < program->kv_layer_count; i++) {
        const struct kv_layer *layer = &program->kv_layers[i];
        uint64_t head_bytes = kv_head_bytes(layer->heads.size, element_bytes);
        bool is_head = unit == BLOCK_UNIT_HEAD;
        layout.units[layer->cache] += is_head ? layer->heads.kv : 1;
        layout.unit_bytes[layer->cache] = is_head ? head_bytes : head_bytes * layer->heads.kv;
        layout.planes = MAX(layout.planes, layout.units[layer->cache]);
    }
    /* One plane wastes nothing. This takes the most planes that waste no more. */
    while (layout.planes * cell_bytes(&layout, layout.planes) > cell_bytes(&layout, 1))
        layout.planes--;
    layout.cell_bytes = cell_bytes(&layout, layout.planes);
    return layout;
}

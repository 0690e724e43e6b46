/* Most checkpoints store an order that changes nothing, once for every matrix of every expert. Only
 * a real order is kept in memory. */
#include "model/checkpoint/activation_order.h"

#include "runtime/integer.h"

enum {
    CHUNK_COLUMNS = 4096, /* at a time, on the stack */
};

static bool order_compare(const struct quantized *q, const struct stored_tensor *stored,
                          bool *is_in_order, struct error *error)
{
    *is_in_order = true;
    for (uint32_t first = 0; *is_in_order && first < q->columns; first += CHUNK_COLUMNS) {
        uint32_t groups[CHUNK_COLUMNS];
        uint32_t count = MIN(q->columns - first, CHUNK_COLUMNS);
        if (!file_read(&stored->entry->file, groups, stored->begin + first * sizeof *groups,
                       count * sizeof *groups, error))
            return false;
        for (uint32_t i = 0; i < count; i++)
            *is_in_order &= groups[i] == (first + i) / q->group_columns;
    }
    return true;
}

static bool groups_check(const struct quantized *q, struct module module, const char *role,
                         struct error *error)
{
    uint32_t count = quantized_group_count(q);
    for (uint32_t column = 0; column < q->columns; column++) {
        uint32_t group = quantized_group(q, column);
        if (group >= count)
            return error_set(error, TROUPE_CORRUPT,
                             "%.400s: %s puts column %u in group %d, but there are %u groups. "
                             "Download the model again",
                             module.checkpoint->folder, module_tensor_name(module, role).text,
                             column, (int32_t)group, count);
    }
    return true;
}

bool activation_order_get(struct quantized *q, struct module module, const char *role,
                          struct error *error)
{
    struct tensor order;
    bool is_in_order;
    if (!module_get(module, role, ELEMENT_INT32, (struct extent){.columns = q->columns}, &order,
                    error) ||
        !order_compare(q, order.data, &is_in_order, error))
        return false;
    if (is_in_order)
        return true;
    /* Devices index by these, so the bytes that are checked must be the bytes that they get. */
    const struct stored_tensor *stored = order.data;
    q->groups = (const uint8_t *)snapshot_keep(module.checkpoint->snapshot, stored->entry,
                                               stored->begin, stored->end - stored->begin, error);
    return q->groups && groups_check(q, module, role, error);
}

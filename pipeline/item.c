/* Allocates an item and its bytes in one block. */
#include "pipeline/item.h"

#include <string.h>

#include "runtime/host_buffer.h"

static bool data_check(troupe_item given, struct error *error)
{
    if (!given.data && given.data_size > 0)
        return error_invalid(error, "data", "data is NULL, but its size is %zu", given.data_size);
    if (given.data_size > PTRDIFF_MAX)
        return error_invalid(error, "data_size", "data_size is %zu, which no object can have",
                             given.data_size);
    return true;
}

struct item *item_new(const troupe_allocator *allocator, troupe_item given, struct error *error)
{
    if (!data_check(given, error))
        return NULL;
    struct item *item = host_buffer_new(allocator, sizeof *item + given.data_size + 1);
    if (!item) {
        error_no_memory(error);
        return NULL;
    }
    if (given.data_size > 0)
        memcpy(item->data, given.data, given.data_size);
    memcpy(item->from, given.from, strlen(given.from) + 1);
    item->view = (troupe_item){item->data, given.data_size, given.tag, item->from};
    return item;
}

void item_free(struct item *item)
{
    host_buffer_free(item);
}

void troupe_item_release(troupe_item *item)
{
    host_buffer_free(item);
}

/* Builds a trie of the listed names. A key follows the trie until it ends where no name does, or
 * takes a byte that no name has there. From then on, it may be any key. */
#include "text/reply/unlisted_keys.h"

#include <string.h>

#include "runtime/allocator.h"

/* In ascending order. A set of these is a bit for each. */
static const char key_bytes[] = "-0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz";

struct prefix {
    uint64_t next_bytes;
    bool is_name;
};

static void bytes_add(struct grammar_builder *builder, uint32_t from, uint32_t to, uint64_t set)
{
    for (unsigned low = 0, high; low < strlen(key_bytes); low = high + 1) {
        high = low;
        if (!(set >> low & 1))
            continue;
        while (key_bytes[high + 1] == key_bytes[high] + 1 && set >> (high + 1) & 1)
            high++;
        builder_bytes(builder, from, to, (uint8_t)key_bytes[low], (uint8_t)key_bytes[high]);
    }
}

/* The trie's nodes are made in a row, so `prefixes` is indexed by a node's distance from `root`. */
static void name_add(struct grammar_builder *builder, uint32_t root, struct prefix *prefixes,
                     const char *name)
{
    if (name[strspn(name, key_bytes)] != '\0')
        return;
    uint32_t node = root;
    for (; *name && !builder_has_failed(builder); name++) {
        prefixes[node - root].next_bytes |= UINT64_C(1) << (strchr(key_bytes, *name) - key_bytes);
        node = builder_then_shared_text(builder, node, (char[]){*name, '\0'});
    }
    prefixes[node - root].is_name = true;
}

uint32_t unlisted_key_add(struct grammar_builder *builder, uint32_t from,
                          const struct schema_properties *properties)
{
    size_t capacity = 1;
    for (size_t i = 0; i < properties->count; i++)
        capacity += strlen(properties->list[i].name);
    struct prefix *prefixes = allocator_new(builder->edges.allocator, capacity, sizeof *prefixes);
    builder->edges.failed |= !prefixes;
    uint32_t rest = builder_node(builder);
    uint32_t end = builder_then(builder, rest, EDGE_SKIP, 0);
    bytes_add(builder, rest, rest, UINT64_MAX);
    uint32_t root = builder_then(builder, from, EDGE_SKIP, 0);
    for (size_t i = 0; prefixes && i < properties->count; i++)
        name_add(builder, root, prefixes, properties->list[i].name);
    for (uint32_t node = root; prefixes && node <= builder->last_node; node++) {
        bytes_add(builder, node, rest, ~prefixes[node - root].next_bytes);
        if (node > root && !prefixes[node - root].is_name)
            builder_skip(builder, node, end);
    }
    allocator_free(builder->edges.allocator, prefixes);
    return end;
}

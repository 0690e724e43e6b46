/* At the first reference, one walk of the schema records each $id, anchor and base URI. */
#include "text/grammar/schema/terms/reference.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/integer.h"

enum {
    POINTER_MAX_KEY_BYTES = 512,
};

struct references references_make(struct grammar_builder *builder, const json_t *root)
{
    const troupe_allocator *allocator = builder->edges.allocator;
    return (struct references){builder, root, .uris = interner_empty(allocator),
                               .named = builder_buffer(builder),
                               .bases = interner_empty(allocator)};
}

void references_free(struct references *references)
{
    interner_free(&references->uris);
    buffer_free(&references->named);
    interner_free(&references->bases);
}

/* ---- URIs ---- */

/* The size of "scheme:" or "scheme://host" at the start of a URI. */
static size_t origin_size(const char *uri, size_t size)
{
    size_t at = strcspn(uri, ":/#");
    if (at >= size || uri[at] != ':')
        return 0;
    return strncmp(uri + at, "://", 3) == 0 ? at + 3 + strcspn(uri + at + 3, "/#") : at + 1;
}

/* The size up to and including the last slash after the origin. */
static size_t folder_size(const char *uri, size_t size)
{
    size_t origin = origin_size(uri, size);
    while (size > origin && uri[size - 1] != '/')
        size--;
    return size;
}

/* Numbers the URI that `size` bytes of a reference name, from a base. */
static uint32_t uri_resolve(struct references *r, uint32_t base, const char *reference, size_t size)
{
    if (builder_has_failed(r->builder))
        return 0;
    const char *uri = interner_entry(&r->uris, base)->key;
    size_t kept = strlen(uri);
    if (origin_size(reference, size))
        kept = 0;
    else if (size && reference[0] != '#')
        kept = reference[0] == '/' ? origin_size(uri, kept) : folder_size(uri, kept);
    while (strncmp(reference, "./", 2) == 0 || strncmp(reference, "../", 3) == 0) {
        size_t dots = strspn(reference, ".");
        if (dots == 2 && kept && builder_spend(r->builder, kept / 32))
            kept = folder_size(uri, kept - 1);
        reference += dots + 1;
        size -= dots + 1;
    }
    struct buffer whole = builder_buffer(r->builder);
    builder_append(r->builder, &whole, uri, kept);
    builder_append(r->builder, &whole, reference, size);
    uint32_t number = 0;
    builder_intern(r->builder, &r->uris, whole.size ? whole.bytes : "", whole.size + 1, &number);
    buffer_free(&whole);
    return number;
}

/* ---- The index ---- */

/* The first schema to take a URI keeps it. */
static void uri_give(struct references *r, uint32_t uri, const json_t *schema)
{
    if (builder_has_failed(r->builder) || interner_entry(&r->uris, uri)->value)
        return;
    builder_append(r->builder, &r->named, &schema, sizeof schema);
    interner_entry(&r->uris, uri)->value = (uint32_t)BUFFER_COUNT(&r->named, json_t *);
}

static const json_t *uri_schema(const struct references *r, uint32_t uri)
{
    uint32_t index = builder_has_failed(r->builder) ? 0 : interner_entry(&r->uris, uri)->value;
    return index ? ((const json_t **)r->named.bytes)[index - 1] : NULL;
}

static uint32_t anchor_uri(struct references *r, uint32_t base, const char *name)
{
    char fragment[POINTER_MAX_KEY_BYTES];
    snprintf(fragment, sizeof fragment, "#%.*s", POINTER_MAX_KEY_BYTES - 2, name);
    return uri_resolve(r, base, fragment, strlen(fragment));
}

/* Returns the base URI inside the schema. */
static uint32_t schema_index(struct references *r, const json_t *schema, uint32_t base)
{
    const char *id = json_string_value(json_object_get(schema, "$id"));
    id = id ? id : json_string_value(json_object_get(schema, "id"));
    const char *anchor = json_string_value(json_object_get(schema, "$anchor"));
    anchor = anchor ? anchor : json_string_value(json_object_get(schema, "$dynamicAnchor"));
    size_t size = id ? strcspn(id, "#") : 0;
    if (size) {
        base = uri_resolve(r, base, id, size);
        uri_give(r, base, schema);
    }
    if (id && id[size])
        uri_give(r, anchor_uri(r, base, id + size + 1), schema);
    if (anchor)
        uri_give(r, anchor_uri(r, base, anchor), schema);
    uint32_t number;
    if (base && json_object_get(schema, "$ref") &&
        builder_intern(r->builder, &r->bases, &schema, sizeof schema, &number))
        interner_entry(&r->bases, number)->value = base;
    return base;
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(name, *names) != 0)
        names++;
    return *names;
}

/* A map's keys are names that a user chose, and not keywords.
 * NOLINTNEXTLINE(misc-no-recursion): JSON's parser limits the depth */
static void part_index(struct references *r, const json_t *part, uint32_t base, bool is_map)
{
    static const char *const data[] = {"const", "enum", "default", "examples", NULL};
    static const char *const maps[] = {"properties",   "patternProperties", "$defs", "definitions",
                                       "dependencies", "dependentSchemas",  NULL};
    if (!builder_spend(r->builder, 1 + (json_array_size(part) + json_object_size(part)) / 8))
        return;
    for (size_t i = 0; i < json_array_size(part); i++) {
        if (json_is_object(json_array_get(part, i)))
            part_index(r, json_array_get(part, i), base, false);
    }
    base = is_map ? base : schema_index(r, part, base);
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)part, name, value)
    {
        if ((json_is_object(value) || json_is_array(value)) && (is_map || !is_among(name, data)))
            part_index(r, value, base, !is_map && is_among(name, maps));
    }
}

/* ---- Pointers ---- */

/* Reads up to the next slash of a JSON pointer in a URI. */
static const char *key_read(const char *at, char key[POINTER_MAX_KEY_BYTES])
{
    size_t size = 0;
    for (; *at && *at != '/' && size + 1 < POINTER_MAX_KEY_BYTES; at++) {
        key[size++] = *at;
        if (at[0] == '~' && (at[1] == '0' || at[1] == '1')) {
            key[size - 1] = *++at == '0' ? '~' : '/';
        } else if (at[0] == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            key[size - 1] = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
    }
    key[size] = '\0';
    return at;
}

static const json_t *pointer_follow(const json_t *found, const char *at)
{
    while (found && *at == '/') {
        char key[POINTER_MAX_KEY_BYTES];
        at = key_read(at + 1, key);
        found = json_is_array(found) && isdigit((uint8_t)key[0])
                    ? json_array_get(found, strtoul(key, NULL, 10))
                    : json_object_get(found, key);
    }
    return *at ? NULL : found;
}

const json_t *reference_follow(struct references *r, const json_t *schema)
{
    uint32_t number = 0;
    if (!r->is_indexed) {
        r->is_indexed = true;
        builder_intern(r->builder, &r->uris, "", 1, &number);
        uri_give(r, number, r->root);
        part_index(r, r->root, number, false);
    }
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    if (!builder_spend(r->builder, strlen(reference) / 32) ||
        !builder_intern(r->builder, &r->bases, &schema, sizeof schema, &number))
        return NULL;
    size_t size = strcspn(reference, "#");
    const char *fragment = reference + size + (reference[size] == '#');
    uint32_t uri = uri_resolve(r, interner_entry(&r->bases, number)->value, reference, size);
    if (*fragment && *fragment != '/')
        return uri_schema(r, anchor_uri(r, uri, fragment));
    const json_t *found = pointer_follow(uri_schema(r, uri), fragment);
    /* Many schemas give every part an id, and still point from the root. */
    return found || size ? found : pointer_follow(r->root, fragment);
}

static void key_append(const char *key, struct buffer *pointer)
{
    buffer_append(pointer, "/", 1);
    for (; *key; key++) {
        bool is_escaped = *key == '~' || *key == '/';
        buffer_append(pointer, !is_escaped ? key : *key == '~' ? "~0" : "~1", 1 + is_escaped);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): JSON's parser limits the depth */
bool pointer_append(const json_t *root, const json_t *part, struct buffer *pointer)
{
    size_t size = pointer->size;
    for (size_t i = 0; root != part && i < json_array_size(root); i++) {
        char index[24];
        buffer_append(pointer, index, (size_t)snprintf(index, sizeof index, "/%zu", i));
        if (pointer_append(json_array_get(root, i), part, pointer))
            return true;
        buffer_truncate(pointer, size);
    }
    const char *name;
    json_t *value;
    json_object_foreach(root == part ? NULL : (json_t *)root, name, value)
    {
        key_append(name, pointer);
        if (pointer_append(value, part, pointer))
            return true;
        buffer_truncate(pointer, size);
    }
    return root == part;
}

/* Reads "normalizer" and "pre_tokenizer" into transforms. */
#include "text/tokenizer/transforms.h"

#include <stdio.h>

#include "runtime/integer.h"
#include "text/tokenizer/fields.h"

enum {
    CONTENT_MAX_BYTES = 16,
};

/* GPT-2's pattern, which a ByteLevel component implies. */
static const char byte_level_pattern[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

static const struct piece space = {.bytes = " ", .size = 1};

struct loader {
    struct transforms *transforms;
    struct arena *arena;
};

static bool transform_add(struct loader *loader, struct transform transform, struct error *error)
{
    if (loader->transforms->count == TRANSFORMS_MAX)
        return error_set(error, TROUPE_UNSUPPORTED, "it takes more than %d steps", TRANSFORMS_MAX);
    loader->transforms->list[loader->transforms->count++] = transform;
    return true;
}

static bool split_add(struct loader *loader, struct transform split, struct piece pattern,
                      bool is_literal, struct error *error)
{
    return transform_add(loader, split, error) &&
           regex_compile(&loader->transforms->list[loader->transforms->count - 1].regex, pattern,
                         is_literal, loader->arena->allocator, error);
}

static bool own_split_add(struct loader *loader, const char *pattern, struct error *error)
{
    return split_add(loader, (struct transform){.kind = TRANSFORM_SPLIT},
                     (struct piece){.bytes = pattern, .size = strlen(pattern)}, false, error);
}

static bool content_load(const json_t *object, const char *key, struct piece *content,
                         struct arena *arena, struct error *error)
{
    if (!field_string(object, key, content, error))
        return false;
    if (content->size == 0 || content->size > CONTENT_MAX_BYTES)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "a \"%s\" that is empty or over %d bytes long is not supported", key,
                         CONTENT_MAX_BYTES);
    content->bytes = arena_copy(arena, content->bytes, content->size);
    return content->bytes || error_no_memory(error);
}

bool transform_load_replace(struct transform *transform, const json_t *component,
                            struct arena *arena, struct error *error)
{
    const json_t *pattern = field_get(component, "pattern");
    if (field_get(pattern, "Regex"))
        return field_refuse(pattern, "Regex", "Replace with a String", error);
    *transform = (struct transform){.kind = TRANSFORM_REPLACE};
    return content_load(pattern, "String", &transform->pattern, arena, error) &&
           content_load(component, "content", &transform->content, arena, error);
}

static bool normalizer_visit(void *context, const json_t *component, struct error *error)
{
    struct loader *loader = context;
    struct transform transform = {.kind = TRANSFORM_PREPEND};
    if (field_equals(component, "type", "NFC"))
        return transform_add(loader, (struct transform){.kind = TRANSFORM_NFC}, error);
    if (field_equals(component, "type", "Prepend"))
        return content_load(component, "prepend", &transform.content, loader->arena, error) &&
               transform_add(loader, transform, error);
    if (field_equals(component, "type", "Replace"))
        return transform_load_replace(&transform, component, loader->arena, error) &&
               transform_add(loader, transform, error);
    return field_refuse(component, "type", "NFC, Prepend and Replace", error);
}

static bool byte_level_load(struct loader *loader, const json_t *component, struct error *error)
{
    bool adds_space = true;
    bool splits = true;
    struct transform prepend = {
        .kind = TRANSFORM_PREPEND, .content = space, .unless_present = true};
    return field_flag(component, "add_prefix_space", &adds_space, error) &&
           field_flag(component, "use_regex", &splits, error) &&
           (!adds_space || transform_add(loader, prepend, error)) &&
           (!splits || own_split_add(loader, byte_level_pattern, error)) &&
           transform_add(loader, (struct transform){.kind = TRANSFORM_SPELL_BYTES}, error);
}

static bool digits_load(struct loader *loader, const json_t *component, struct error *error)
{
    bool is_individual = false;
    return field_flag(component, "individual_digits", &is_individual, error) &&
           own_split_add(loader, is_individual ? "\\p{N}" : "\\p{N}+", error);
}

static bool metaspace_load(struct loader *loader, const json_t *component, struct error *error)
{
    bool prepends = true;
    bool splits = true;
    struct piece mark;
    if (!field_flag(component, "add_prefix_space", &prepends, error) ||
        !field_flag(component, "split", &splits, error) ||
        !content_load(component, "replacement", &mark, loader->arena, error))
        return false;
    if (mark.size != character_size(mark.bytes[0]))
        return error_set(error, TROUPE_CORRUPT, "\"replacement\" must be one character");

    struct transform replace = {.kind = TRANSFORM_REPLACE, .pattern = space, .content = mark};
    struct transform prepend = {.kind = TRANSFORM_PREPEND, .content = mark, .unless_present = true};
    if (field_equals(component, "prepend_scheme", "never"))
        prepends = false;
    else if (field_equals(component, "prepend_scheme", "first"))
        prepend.only_first = true;
    else if (field_get(component, "prepend_scheme") &&
             !field_equals(component, "prepend_scheme", "always"))
        return field_refuse(component, "prepend_scheme", "always, first and never", error);

    char word[32];
    unsigned code = (unsigned)character_at(mark.bytes);
    snprintf(word, sizeof word, "\\x{%X}[^\\x{%X}]*", code, code);
    return transform_add(loader, replace, error) &&
           (!prepends || transform_add(loader, prepend, error)) &&
           (!splits || own_split_add(loader, word, error));
}

static bool split_load(struct loader *loader, const json_t *component, struct error *error)
{
    static const char *const behaviors[] = {
        [SPLIT_ISOLATED] = "Isolated",
        [SPLIT_REMOVED] = "Removed",
        [SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
        [SPLIT_MERGED_WITH_NEXT] = "MergedWithNext",
        [SPLIT_CONTIGUOUS] = "Contiguous",
    };
    size_t behavior = 0;
    while (behavior < COUNT_OF(behaviors) &&
           !field_equals(component, "behavior", behaviors[behavior]))
        behavior++;
    if (behavior == COUNT_OF(behaviors))
        return field_refuse(component, "behavior",
                            "Isolated, Removed, MergedWithPrevious, MergedWithNext and Contiguous",
                            error);
    struct transform split = {.kind = TRANSFORM_SPLIT, .behavior = behavior};
    const json_t *pattern = field_get(component, "pattern");
    bool is_literal = field_get(pattern, "String") != NULL;
    struct piece text;
    return field_flag(component, "invert", &split.is_inverted, error) &&
           field_string(pattern, is_literal ? "String" : "Regex", &text, error) &&
           split_add(loader, split, text, is_literal, error);
}

static bool pre_tokenizer_visit(void *context, const json_t *component, struct error *error)
{
    if (field_equals(component, "type", "ByteLevel"))
        return byte_level_load(context, component, error);
    if (field_equals(component, "type", "Digits"))
        return digits_load(context, component, error);
    if (field_equals(component, "type", "Metaspace"))
        return metaspace_load(context, component, error);
    if (field_equals(component, "type", "Split"))
        return split_load(context, component, error);
    return field_refuse(component, "type", "ByteLevel, Digits, Metaspace and Split", error);
}

bool transforms_load_normalizer(struct transforms *transforms, const json_t *normalizer,
                                struct arena *arena, struct error *error)
{
    struct loader loader = {transforms, arena};
    return components_visit(normalizer, "normalizers", normalizer_visit, &loader, error);
}

bool transforms_load_pre_tokenizer(struct transforms *transforms, const json_t *pre_tokenizer,
                                   struct arena *arena, struct error *error)
{
    struct loader loader = {transforms, arena};
    return components_visit(pre_tokenizer, "pretokenizers", pre_tokenizer_visit, &loader, error);
}

void transforms_free(struct transforms *transforms)
{
    for (size_t i = 0; i < transforms->count; i++)
        regex_free(&transforms->list[i].regex);
}

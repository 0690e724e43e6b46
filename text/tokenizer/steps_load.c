/* Reads "normalizer" and "pre_tokenizer" into steps. */
#include "text/tokenizer/steps.h"

#include <stdio.h>

#include "text/tokenizer/fields.h"

enum {
    CONTENT_MAX_BYTES = 16,
};

/* GPT-2's, which a ByteLevel stage implies. */
static const char byte_level_pattern[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

static const struct piece space = {.bytes = " ", .size = 1};

struct loader {
    struct steps *steps;
    struct arena *arena;
};

static bool step_add(struct loader *loader, struct step step, struct error *error)
{
    if (loader->steps->count == STEPS_MAX)
        return error_set(error, TROUPE_UNSUPPORTED, "it takes more than %d steps", STEPS_MAX);
    loader->steps->list[loader->steps->count++] = step;
    return true;
}

static bool split_add(struct loader *loader, struct piece pattern, bool is_literal,
                      struct error *error)
{
    return step_add(loader, (struct step){.kind = STEP_SPLIT}, error) &&
           regex_compile(&loader->steps->list[loader->steps->count - 1].regex, pattern, is_literal,
                         loader->arena->allocator, error);
}

static bool own_split_add(struct loader *loader, const char *pattern, struct error *error)
{
    return split_add(loader, (struct piece){.bytes = pattern, .size = strlen(pattern)}, false,
                     error);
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

bool step_load_replace(struct step *step, const json_t *stage, struct arena *arena,
                       struct error *error)
{
    const json_t *pattern = field_get(stage, "pattern");
    if (field_get(pattern, "Regex"))
        return field_refuse(pattern, "Regex", "Replace with a String", error);
    *step = (struct step){.kind = STEP_REPLACE};
    return content_load(pattern, "String", &step->pattern, arena, error) &&
           content_load(stage, "content", &step->content, arena, error);
}

static bool normalizer_visit(void *context, const json_t *stage, struct error *error)
{
    struct loader *loader = context;
    struct step step = {.kind = STEP_PREPEND};
    if (field_equals(stage, "type", "NFC"))
        return step_add(loader, (struct step){.kind = STEP_NFC}, error);
    if (field_equals(stage, "type", "Prepend"))
        return content_load(stage, "prepend", &step.content, loader->arena, error) &&
               step_add(loader, step, error);
    if (field_equals(stage, "type", "Replace"))
        return step_load_replace(&step, stage, loader->arena, error) &&
               step_add(loader, step, error);
    return field_refuse(stage, "type", "NFC, Prepend and Replace", error);
}

static bool byte_level_load(struct loader *loader, const json_t *stage, struct error *error)
{
    bool adds_space = true;
    bool splits = true;
    struct step prepend = {.kind = STEP_PREPEND, .content = space, .unless_present = true};
    return field_flag(stage, "add_prefix_space", &adds_space, error) &&
           field_flag(stage, "use_regex", &splits, error) &&
           (!adds_space || step_add(loader, prepend, error)) &&
           (!splits || own_split_add(loader, byte_level_pattern, error)) &&
           step_add(loader, (struct step){.kind = STEP_SPELL_BYTES}, error);
}

static bool digits_load(struct loader *loader, const json_t *stage, struct error *error)
{
    bool is_individual = false;
    return field_flag(stage, "individual_digits", &is_individual, error) &&
           own_split_add(loader, is_individual ? "\\p{N}" : "\\p{N}+", error);
}

static bool metaspace_load(struct loader *loader, const json_t *stage, struct error *error)
{
    bool prepends = true;
    bool splits = true;
    struct piece mark;
    if (!field_flag(stage, "add_prefix_space", &prepends, error) ||
        !field_flag(stage, "split", &splits, error) ||
        !content_load(stage, "replacement", &mark, loader->arena, error))
        return false;
    if (mark.size != character_size(mark.bytes[0]))
        return error_set(error, TROUPE_CORRUPT, "\"replacement\" must be one character");

    struct step replace = {.kind = STEP_REPLACE, .pattern = space, .content = mark};
    struct step prepend = {.kind = STEP_PREPEND, .content = mark, .unless_present = true};
    if (field_equals(stage, "prepend_scheme", "never"))
        prepends = false;
    else if (field_equals(stage, "prepend_scheme", "first"))
        prepend.only_first = true;
    else if (field_get(stage, "prepend_scheme") && !field_equals(stage, "prepend_scheme", "always"))
        return field_refuse(stage, "prepend_scheme", "always, first and never", error);

    char word[32];
    unsigned code = (unsigned)character_at(mark.bytes);
    snprintf(word, sizeof word, "\\x{%X}[^\\x{%X}]*", code, code);
    return step_add(loader, replace, error) && (!prepends || step_add(loader, prepend, error)) &&
           (!splits || own_split_add(loader, word, error));
}

/* "invert" swaps matches and gaps, which is all one when both are isolated. */
static bool split_load(struct loader *loader, const json_t *stage, struct error *error)
{
    if (!field_equals(stage, "behavior", "Isolated"))
        return field_refuse(stage, "behavior", "a Split that is Isolated", error);
    const json_t *pattern = field_get(stage, "pattern");
    bool is_literal = field_get(pattern, "String") != NULL;
    struct piece text;
    return field_string(pattern, is_literal ? "String" : "Regex", &text, error) &&
           split_add(loader, text, is_literal, error);
}

static bool pre_tokenizer_visit(void *context, const json_t *stage, struct error *error)
{
    if (field_equals(stage, "type", "ByteLevel"))
        return byte_level_load(context, stage, error);
    if (field_equals(stage, "type", "Digits"))
        return digits_load(context, stage, error);
    if (field_equals(stage, "type", "Metaspace"))
        return metaspace_load(context, stage, error);
    if (field_equals(stage, "type", "Split"))
        return split_load(context, stage, error);
    return field_refuse(stage, "type", "ByteLevel, Digits, Metaspace and Split", error);
}

bool steps_load_normalizer(struct steps *steps, const json_t *normalizer, struct arena *arena,
                           struct error *error)
{
    struct loader loader = {steps, arena};
    return stages_visit(normalizer, "normalizers", normalizer_visit, &loader, error);
}

bool steps_load_pre_tokenizer(struct steps *steps, const json_t *pre_tokenizer, struct arena *arena,
                              struct error *error)
{
    struct loader loader = {steps, arena};
    return stages_visit(pre_tokenizer, "pretokenizers", pre_tokenizer_visit, &loader, error);
}

void steps_free(struct steps *steps)
{
    for (size_t i = 0; i < steps->count; i++)
        regex_free(&steps->list[i].regex);
}

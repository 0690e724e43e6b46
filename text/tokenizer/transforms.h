/* Normalizers and pre-tokenizers, reduced to a list of five kinds of transform. */
#pragma once

#include <jansson.h>

#include "runtime/arena.h"
#include "text/tokenizer/regex.h"

enum {
    TRANSFORMS_MAX = 16,
};

enum transform_kind {
    TRANSFORM_NFC,
    TRANSFORM_PREPEND,
    TRANSFORM_REPLACE,
    TRANSFORM_SPELL_BYTES,
    TRANSFORM_SPLIT, /* the others rewrite; only a pre-tokenizer splits */
};

/* What a split does with its delimiters. The text between two delimiters is a word. */
enum split_behavior {
    SPLIT_ISOLATED, /* each is a word too */
    SPLIT_REMOVED,
    SPLIT_MERGED_WITH_PREVIOUS, /* one that follows a word becomes its end */
    SPLIT_MERGED_WITH_NEXT,     /* one that precedes a word becomes its start */
    SPLIT_CONTIGUOUS,           /* neighbouring delimiters are one word */
};

struct transform {
    enum transform_kind kind;
    struct piece pattern;         /* REPLACE */
    struct piece content;         /* PREPEND, REPLACE */
    bool unless_present;          /* PREPEND */
    bool only_first;              /* PREPEND */
    struct regex regex;           /* SPLIT: its matches are the delimiters */
    bool is_inverted;             /* SPLIT: the gaps between matches are the delimiters instead */
    enum split_behavior behavior; /* SPLIT */
};

struct transforms {
    struct transform list[TRANSFORMS_MAX];
    size_t count;
};

/* Both accept NULL for no transforms. Call transforms_free even if they fail. */
bool transforms_load_normalizer(struct transforms *transforms, const json_t *normalizer,
                                struct arena *arena, struct error *error);
bool transforms_load_pre_tokenizer(struct transforms *transforms, const json_t *pre_tokenizer,
                                   struct arena *arena, struct error *error);
void transforms_free(struct transforms *transforms);

/* Reads a component of type Replace, which a decoder may have too. */
bool transform_load_replace(struct transform *transform, const json_t *component,
                            struct arena *arena, struct error *error);

/* Points `text` at its rewritten form, which lies in `scratch` if anything changed. */
bool transform_rewrite(const struct transform *transform, struct piece *text,
                       struct marked_text *scratch, struct error *error);

/* One buffer for each transform, since a transform's output is in use until the later ones are
 * done. */
struct transforms_scratch {
    struct marked_text outputs[TRANSFORMS_MAX];
};

void transforms_scratch_init(struct transforms_scratch *scratch, const troupe_allocator *allocator);
void transforms_scratch_free(struct transforms_scratch *scratch);

/* Runs all the transforms of a normalizer. */
bool transforms_normalize(const struct transforms *transforms, struct piece *text,
                          struct transforms_scratch *scratch, struct error *error);

/* Normalizers and pre-tokenizers, reduced to a list of five kinds of step. */
#pragma once

#include <jansson.h>

#include "runtime/arena.h"
#include "text/tokenizer/regex.h"

enum {
    STEPS_MAX = 16,
};

enum step_kind {
    STEP_NFC,
    STEP_PREPEND,
    STEP_REPLACE,
    STEP_SPELL_BYTES,
    STEP_SPLIT, /* the others rewrite; only a pre-tokenizer splits */
};

struct step {
    enum step_kind kind;
    struct piece pattern; /* REPLACE */
    struct piece content; /* PREPEND, REPLACE */
    bool unless_present;  /* PREPEND */
    bool only_first;      /* PREPEND */
    struct regex regex;   /* SPLIT: each match is a word, and so is each gap */
};

struct steps {
    struct step list[STEPS_MAX];
    size_t count;
};

/* Both accept NULL for no steps. Call steps_free even if they fail. */
bool steps_load_normalizer(struct steps *steps, const json_t *normalizer, struct arena *arena,
                           struct error *error);
bool steps_load_pre_tokenizer(struct steps *steps, const json_t *pre_tokenizer, struct arena *arena,
                              struct error *error);
void steps_free(struct steps *steps);

/* Reads a stage of type Replace, which a decoder may have too. */
bool step_load_replace(struct step *step, const json_t *stage, struct arena *arena,
                       struct error *error);

/* Points `text` at its rewritten form, which lies in `scratch` if anything changed. */
bool step_rewrite(const struct step *step, struct piece *text, struct marked_text *scratch,
                  struct error *error);

/* One for each step, as a step's output is in use until the later ones are done with it. */
struct steps_scratch {
    struct marked_text outputs[STEPS_MAX];
};

void steps_scratch_init(struct steps_scratch *scratch, const troupe_allocator *allocator);
void steps_scratch_free(struct steps_scratch *scratch);

/* Runs all the steps of a normalizer. */
bool steps_normalize(const struct steps *steps, struct piece *text, struct steps_scratch *scratch,
                     struct error *error);

/* Every token, by id and by spelling. */
#pragma once

#include <jansson.h>

#include "runtime/arena.h"
#include "text/tokenizer/piece.h"
#include "text/tokenizer/tokenizer.h"

struct vocabulary {
    struct token *tokens;
    uint32_t count;         /* one past the largest id */
    uint32_t model_count;   /* entries in the model's "vocab" */
    uint32_t longest_bytes; /* the size of the longest spelling */
    uint32_t *slots;        /* an open-addressed table of id + 1 */
    size_t slot_mask;
};

/* Reads the model's "vocab", leaving room for `spare` more tokens straight after it. */
bool vocabulary_load(struct vocabulary *vocabulary, const json_t *model, size_t spare,
                     struct arena *arena, struct error *error);
/* The spelling must be new. Fails if the id is taken. */
bool vocabulary_add(struct vocabulary *vocabulary, int32_t id, struct piece spelling,
                    struct arena *arena, struct error *error);
/* -1 if there is none. */
int32_t vocabulary_find(const struct vocabulary *vocabulary, const char *spelling, size_t size);

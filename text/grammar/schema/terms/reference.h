/* Follows a $ref to another part of the same schema: by a JSON pointer, an $id or an anchor. */
#pragma once

#include <jansson.h>

#include "text/grammar/builder.h"

struct references {
    struct grammar_builder *builder;
    const json_t *root;
    bool is_indexed;
    struct interner uris;  /* each value is an index in `named`, plus 1; 0 if no schema has it */
    struct buffer named;   /* of schemas */
    struct interner bases; /* by the address of a schema with a $ref: the number of its base URI */
};

struct references references_make(struct grammar_builder *builder, const json_t *root);
void references_free(struct references *references);

/* Returns what the schema's $ref names, or NULL. */
const json_t *reference_follow(struct references *references, const json_t *schema);

/* Appends the JSON pointer from `root` to `part`. False if `root` does not hold it. */
bool pointer_append(const json_t *root, const json_t *part, struct buffer *pointer);

/* The tokens that go around a prompt, such as BOS. */
#pragma once

#include "text/tokenizer/vocabulary.h"

struct post_processor {
    struct buffer before; /* int32_t */
    struct buffer after;
};

/* Reads "post_processor", which may be NULL. Call post_processor_free even if it fails. */
bool post_processor_load(struct post_processor *processor, const json_t *components,
                         const struct vocabulary *vocabulary, const troupe_allocator *allocator,
                         struct error *error);
void post_processor_free(struct post_processor *processor);

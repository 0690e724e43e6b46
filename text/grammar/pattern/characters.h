/* Sets of characters, and how they are spelt in a grammar. */
#pragma once

#include "text/grammar/builder.h"
#include "text/grammar/pattern/spelling.h"

enum {
    LAST_CHARACTER = 0x10FFFF,
    CLASS_NONE = 0,
};

struct characters {
    uint32_t first;
    uint32_t last;
};

/* A set is a buffer of ranges, in any order. This adds to `set` every character that is not in
 * `others`. */
void characters_add_inverse(struct buffer *set, struct buffer *others);

/* A class is the number that a builder gives a set. It is CLASS_NONE for an empty set, and once the
 * builder has failed. class_of may change the buffer. */
uint32_t class_of(struct grammar_builder *builder, struct buffer *set);
uint32_t class_of_range(struct grammar_builder *builder, uint32_t first, uint32_t last);
uint32_t class_intersection(struct grammar_builder *builder, uint32_t a, uint32_t b);

/* Sorted, with gaps between them. */
struct class_ranges {
    const struct characters *list;
    size_t count;
};

struct class_ranges class_ranges(const struct grammar_builder *builder, uint32_t class);
bool class_has(const struct grammar_builder *builder, uint32_t class, uint32_t character);

/* A grammar leaves out NUL and lone surrogates, which many JSON parsers refuse. This says whether
 * the class has any other character. */
bool class_is_spelt(const struct grammar_builder *builder, uint32_t class);
/* Adds an edge that takes one character of the class. */
void class_add(struct grammar_builder *builder, uint32_t from, uint32_t to, uint32_t class,
               enum spelling spelling);
/* The same for one character in a string with escapes, which may be NUL. */
void character_add(struct grammar_builder *builder, uint32_t from, uint32_t to, uint32_t character,
                   enum spelling spelling);

/* The pre-tokenizer's patterns. They are written for Oniguruma and run on PCRE2, so syntax that the
 * two read differently is translated or refused. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "runtime/error.h"
#include "text/tokenizer/piece.h"

/* It must stay where it was compiled. */
struct regex {
    pcre2_code *code;
    const troupe_allocator *allocator;
    bool is_jitted;
    bool lacked_memory;
};

/* One thread's scratch, good for any regex. Zero all but the allocator; it too must not move. */
struct regex_search {
    const troupe_allocator *allocator;
    pcre2_match_context *limits;
    pcre2_match_data *match;
};

/* A literal pattern matches just itself. No pattern that is accepted matches the empty string. */
bool regex_compile(struct regex *regex, struct piece pattern, bool is_literal,
                   const troupe_allocator *allocator, struct error *error);
/* Both accept what is zeroed. */
void regex_free(struct regex *regex);
void regex_search_free(struct regex_search *search);

/* The first match from `from` on, as a start and an end. With none, both are text.size. */
bool regex_find(const struct regex *regex, struct regex_search *search, struct piece text,
                size_t from, size_t match[2], struct error *error);

/* The pre-tokenizer's patterns. They are written for Oniguruma and run on PCRE2, so syntax that the
 * two read differently is translated or refused. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "runtime/error.h"
#include "text/tokenizer/piece.h"

/* It must not be moved after it is compiled. */
struct regex {
    pcre2_code *code;
    const troupe_allocator *allocator;
    bool is_jitted;
    bool lacked_memory;
};

/* One thread's scratch space, for any regex. Set the allocator and zero the rest. It must not be
 * moved. */
struct regex_search {
    const troupe_allocator *allocator;
    pcre2_match_context *limits;
    pcre2_match_data *match;
};

/* A literal pattern matches just itself. No pattern that is accepted matches the empty string. */
bool regex_compile(struct regex *regex, struct piece pattern, bool is_literal,
                   const troupe_allocator *allocator, struct error *error);
/* Both accept a zeroed struct. */
void regex_free(struct regex *regex);
void regex_search_free(struct regex_search *search);

/* Finds the first match at or after `from`, as a start and an end. With no match, both are
 * text.size. */
bool regex_find(const struct regex *regex, struct regex_search *search, struct piece text,
                size_t from, size_t match[2], struct error *error);

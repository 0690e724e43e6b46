/* Translates Oniguruma's syntax, and runs it on PCRE2 with the host's allocator. */
#include "text/tokenizer/regex.h"

#include "runtime/allocator.h"
#include "runtime/integer.h"

/* Unicode's White_Space. PCRE2's own \s also takes U+180E. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"

enum {
    /* Real patterns take a few steps for each byte. These limits stop one that backtracks without
     * bound. */
    MATCH_BASE_STEPS = 1000000,
    MATCH_STEPS_PER_BYTE = 64,
};

/* ---- Translation ---------------------------------------------------------------------------- */

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The size of the escape after a backslash, or 0 if the two engines may differ on it. They differ
 * on scripts such as \p{Han}, but not on general categories such as \p{Lu}. */
static size_t escape_size(const char *at)
{
    if (is_one_of(at[0], "pP") && at[1] == '{' && is_one_of(at[2], "CLMNPSZ")) {
        size_t size = strcspn(at, "}") + 1;
        return size <= 5 && at[size - 1] ? size : 0;
    }
    return is_one_of(at[0], "dDfnrt !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~") || starts_with(at, "x{");
}

static bool is_group_portable(const char *at)
{
    return at[1] != '*' && (at[1] != '?' || is_one_of(at[2], ":=!>") || starts_with(at, "(?i:") ||
                            starts_with(at, "(?<=") || starts_with(at, "(?<!"));
}

/* The size of the construct at `at`, or 0 if the two engines may differ on it. */
static size_t construct_size(const char *at, bool in_class)
{
    if (at[0] == '\\')
        return escape_size(at + 1) ? 1 + escape_size(at + 1) : 0;
    if (in_class)
        return at[0] && at[0] != '[' && !starts_with(at, "&&");
    if (at[0] == '(')
        return is_group_portable(at);
    if (at[0] == '{') {
        size_t size = 1 + strspn(at + 1, "0123456789,");
        return at[1] != ',' && !(at[size] == '}' && is_one_of(at[size + 1], "+?"));
    }
    return at[0] && !is_one_of(at[0], "^$") && !starts_with(at, "[]") && !starts_with(at, "[^]");
}

/* The pattern must be followed by a NUL. */
static bool pattern_translate(struct piece pattern, struct buffer *out, struct error *error)
{
    bool in_class = false;
    for (const char *at = pattern.bytes; at < pattern.bytes + pattern.size;) {
        if (starts_with(at, "\\s") || (!in_class && starts_with(at, "\\S"))) {
            const char *class = at[1] == 's' ? "[" SPACES "]" : "[^" SPACES "]";
            const char *spaces = in_class ? SPACES : class;
            buffer_append(out, spaces, strlen(spaces));
            at += 2;
            continue;
        }
        size_t size = construct_size(at, in_class);
        if (size == 0)
            return error_set(error, TROUPE_UNSUPPORTED,
                             "the pattern's syntax at \"%.12s\" is not supported", at);
        in_class = in_class ? *at != ']' : *at == '[';
        buffer_append(out, at, size);
        at += size;
    }
    return !out->failed || error_no_memory(error);
}

/* ---- Compiling ------------------------------------------------------------------------------ */

static void *regex_allocate(size_t size, void *context)
{
    struct regex *regex = context;
    void *pointer = allocator_resize(regex->allocator, NULL, size, 1);
    if (!pointer)
        regex->lacked_memory = true;
    return pointer;
}

static void regex_release(void *pointer, void *context)
{
    allocator_free(((struct regex *)context)->allocator, pointer);
}

static bool code_compile(struct regex *regex, const char *pattern, size_t size, uint32_t options,
                         struct error *error)
{
    pcre2_general_context *memory =
        pcre2_general_context_create(regex_allocate, regex_release, regex);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    int status = 0;
    if (context) {
        size_t offset;
        pcre2_set_newline(context, PCRE2_NEWLINE_LF);
        regex->code = pcre2_compile((PCRE2_SPTR)pattern, size, options, &status, &offset, context);
    }
    pcre2_compile_context_free(context);
    pcre2_general_context_free(memory);
    /* Where executable memory is forbidden, the interpreter gives the same matches. */
    regex->is_jitted = regex->code && pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE) == 0;
    if (regex->lacked_memory)
        return error_no_memory(error);

    if (!regex->code) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(status, reason, sizeof reason);
        return error_set(error, TROUPE_CORRUPT, "the pattern is not valid: %s", (char *)reason);
    }
    uint32_t matches_empty;
    pcre2_pattern_info(regex->code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    return !matches_empty || error_set(error, TROUPE_UNSUPPORTED,
                                       "a pattern that matches the empty string is not supported");
}

bool regex_compile(struct regex *regex, struct piece pattern, bool is_literal,
                   const troupe_allocator *allocator, struct error *error)
{
    *regex = (struct regex){.allocator = allocator};
    if (is_literal || pattern.size == 0)
        return code_compile(regex, pattern.bytes, pattern.size, PCRE2_UTF | PCRE2_LITERAL, error);
    struct buffer translated = {.allocator = allocator};
    bool compiled =
        pattern_translate(pattern, &translated, error) &&
        code_compile(regex, translated.bytes, translated.size, PCRE2_UTF | PCRE2_UCP, error);
    buffer_free(&translated);
    return compiled;
}

void regex_free(struct regex *regex)
{
    pcre2_code_free(regex->code);
}

/* ---- Searching ------------------------------------------------------------------------------ */

static void *search_allocate(size_t size, void *context)
{
    return allocator_resize(((struct regex_search *)context)->allocator, NULL, size, 1);
}

static void search_release(void *pointer, void *context)
{
    allocator_free(((struct regex_search *)context)->allocator, pointer);
}

static bool search_prepare(struct regex_search *search)
{
    pcre2_general_context *memory =
        pcre2_general_context_create(search_allocate, search_release, search);
    search->limits = memory ? pcre2_match_context_create(memory) : NULL;
    search->match = search->limits ? pcre2_match_data_create(1, memory) : NULL;
    pcre2_general_context_free(memory);
    return search->match != NULL;
}

void regex_search_free(struct regex_search *search)
{
    pcre2_match_data_free(search->match);
    pcre2_match_context_free(search->limits);
}

bool regex_find(const struct regex *regex, struct regex_search *search, struct piece text,
                size_t from, size_t match[2], struct error *error)
{
    if (!search->match && !search_prepare(search))
        return error_no_memory(error);
    size_t steps = MATCH_BASE_STEPS + MATCH_STEPS_PER_BYTE * text.size;
    pcre2_set_match_limit(search->limits, (uint32_t)MIN(steps, UINT32_MAX));
    int status = (regex->is_jitted ? pcre2_jit_match : pcre2_match)(
        regex->code, (PCRE2_SPTR)text.bytes, text.size, from, PCRE2_NO_UTF_CHECK, search->match,
        search->limits);

    if (status >= 0)
        memcpy(match, pcre2_get_ovector_pointer(search->match), 2 * sizeof *match);
    else if (status == PCRE2_ERROR_NOMATCH)
        match[0] = match[1] = text.size;
    else if (status == PCRE2_ERROR_NOMEMORY)
        return error_no_memory(error);
    else
        return error_invalid(error, NULL,
                             "the tokenizer's pattern backtracks too much on this text; break up "
                             "its longest run of like characters");
    return true;
}

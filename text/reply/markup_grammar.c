/* A grammar sees each added token of the markup as one symbol, but the parser sees only text. So
 * markup that the parser searches for is matched in both spellings. */
#include "text/reply/markup_grammar.h"

#include <string.h>

static void byte_add(struct grammar_builder *builder, uint32_t from, uint32_t to, unsigned byte)
{
    builder_bytes(builder, from, to, (uint8_t)byte, (uint8_t)byte);
}

uint32_t markup_then_space(const struct markup_rules *rules, uint32_t from)
{
    return json_then_space(&rules->json, json_then_space(&rules->json, from));
}

static bool is_letter(char byte)
{
    return (byte | ' ') >= 'a' && (byte | ' ') <= 'z';
}

uint32_t markup_then_bytes(const struct markup_rules *rules, uint32_t from, const char *text,
                           size_t size)
{
    for (size_t at = 0, next; at < size; at = next) {
        enum marker marker = reply_markup_token_at(rules->markup, text + at);
        size_t space_size = strspn(text + at, MARKUP_SPACE);
        if (marker < MARKERS) {
            char symbol = (char)(GRAMMAR_FIRST_MARKER + marker);
            next = at + strlen(rules->markup->markers[marker]);
            from = builder_then_bytes(rules->builder, from, &symbol, 1);
            continue;
        }
        next = at + (space_size ? space_size : 1);
        uint32_t to = builder_then_bytes(rules->builder, from, text + at, next - at);
        bool parts_words = at > 0 && is_letter(text[at - 1]) && is_letter(text[next]);
        if (space_size && !parts_words)
            builder_skip(rules->builder, markup_then_space(rules, from), to);
        from = to;
    }
    return from;
}

uint32_t markup_then_text(const struct markup_rules *rules, uint32_t from, const char *text)
{
    return text ? markup_then_bytes(rules, from, text, strlen(text)) : from;
}

uint32_t markup_then_any_spelling(const struct markup_rules *rules, uint32_t from, const char *text)
{
    /* The node after n bytes of the text is `base` + n. */
    uint32_t base = rules->builder->last_node;
    uint32_t to = builder_then_text(rules->builder, from, text);
    for (uint32_t at = 0; text[at]; at++) {
        enum marker marker = reply_markup_token_at(rules->markup, text + at);
        if (marker < MARKERS)
            byte_add(rules->builder, at ? base + at : from,
                     base + at + (uint32_t)strlen(rules->markup->markers[marker]),
                     GRAMMAR_FIRST_MARKER + marker);
    }
    return to;
}

uint32_t markup_then_marker(const struct markup_rules *rules, uint32_t from, const char *text)
{
    uint32_t first = rules->builder->last_node + 1;
    uint32_t to = markup_then_any_spelling(rules, from, text);
    for (uint32_t node = first; rules->is_text_free && node < to; node++)
        byte_add(rules->builder, node, node, GRAMMAR_CONTROL_TOKEN);
    builder_commit(rules->builder, to);
    return to;
}

uint32_t markup_then_any_text(const struct markup_rules *rules, uint32_t from)
{
    uint32_t text = builder_then(rules->builder, from, EDGE_SKIP, 0);
    builder_bytes(rules->builder, text, text, 0, GRAMMAR_CONTROL_TOKEN - !rules->is_text_free);
    builder_bytes(rules->builder, text, text, GRAMMAR_CONTROL_TOKEN + 1, UINT8_MAX);
    return text;
}

uint32_t markup_then_blank(const struct markup_rules *rules, uint32_t from)
{
    uint32_t blank = builder_then(rules->builder, from, EDGE_SKIP, 0);
    for (const char *space = MARKUP_SPACE; *space; space++)
        byte_add(rules->builder, blank, blank, (uint8_t)*space);
    byte_add(rules->builder, blank, blank, GRAMMAR_CONTROL_TOKEN);
    return blank;
}

/* Turns a dialect into quotings, and a quoting into edges. */
#include "text/grammar/schema/quoting.h"

#include <string.h>

static struct quotings escaped_quotings(const struct json_dialect *dialect, enum spelling usual)
{
    return (struct quotings){{{.spelling = usual}, {.spelling = SPELLING_SINGLE_QUOTED}},
                             1 + dialect->has_single_quotes};
}

struct quotings string_quotings(const struct json_rules *rules)
{
    const struct json_dialect *dialect = &rules->dialect;
    if (dialect->quote)
        return (struct quotings){
            {{SPELLING_RAW, dialect->quote_rule, dialect->quote_rule, dialect->quote}}, 1};
    return escaped_quotings(dialect,
                            dialect->has_raw_line_ends ? SPELLING_LAX_JSON : SPELLING_JSON);
}

struct quotings key_quotings(const struct json_rules *rules)
{
    return rules->dialect.quote ? (struct quotings){{{.spelling = SPELLING_RAW}}, 1}
                                : escaped_quotings(&rules->dialect, SPELLING_JSON);
}

bool byte_fits_bare_key(char byte)
{
    return (uint8_t)byte >= ' ' && !strchr(":,\"'<[]{}", byte);
}

struct quotings name_quotings(const struct json_rules *rules, const char *name)
{
    size_t size = 0;
    while (byte_fits_bare_key(name[size]))
        size++;
    bool may_be_bare = size > 0 && !name[size] && name[0] != ' ' && name[size - 1] != ' ';
    if (!rules->dialect.quote || may_be_bare)
        return key_quotings(rules);
    return (struct quotings){{string_quotings(rules).list[0], {.spelling = SPELLING_JSON}}, 2};
}

uint32_t quoting_then_start(struct grammar_builder *builder, struct quoting quoting, uint32_t from)
{
    if (quoting.spelling != SPELLING_RAW)
        return builder_then_shared_text(builder, from,
                                        (char[]){spelling_quote(quoting.spelling), '\0'});
    uint32_t key[] = {from, quoting.start_rule};
    uint32_t opened = from;
    if (quoting.start_rule && builder_shared_node(builder, SHARED_CALL, key, sizeof key, &opened))
        builder_call(builder, from, opened, quoting.start_rule);
    return opened;
}

void quoting_end_add(struct grammar_builder *builder, struct quoting quoting, uint32_t from,
                     uint32_t to)
{
    uint8_t quote = (uint8_t)spelling_quote(quoting.spelling);
    if (quoting.spelling != SPELLING_RAW)
        builder_bytes(builder, from, to, quote, quote);
    else if (quoting.end_rule)
        builder_call(builder, from, to, quoting.end_rule);
    else
        builder_skip(builder, from, to);
}

void quoting_rest_add(struct grammar_builder *builder, struct quoting quoting, uint32_t from,
                      uint32_t to, const char *text, size_t size)
{
    if (quoting.spelling != SPELLING_RAW)
        from = json_then_characters(builder, from, text, size, quoting.spelling);
    else if (strlen(text) == size && !(quoting.end && strstr(text, quoting.end)))
        from = builder_then_shared_text(builder, from, text);
    else
        return;
    quoting_end_add(builder, quoting, from, to);
}

void quoting_key_append(struct grammar_builder *builder, struct quoting quoting, struct buffer *key)
{
    uint32_t numbers[] = {quoting.spelling, quoting.start_rule, quoting.end_rule};
    const char *end = quoting.end ? quoting.end : "";
    builder_append(builder, key, numbers, sizeof numbers);
    builder_append(builder, key, end, strlen(end) + 1);
}

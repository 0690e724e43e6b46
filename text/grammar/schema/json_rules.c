/* White space is bounded, so that a model cannot generate it forever. */
#include "text/grammar/schema/json_rules.h"

#include <string.h>

#include "text/grammar/pattern/characters.h"
#include "text/tokenizer/piece.h"

enum {
    MAX_INDENT = 32,
};

struct json_rules json_rules_make_dialect(struct grammar_builder *builder,
                                          struct json_dialect dialect)
{
    struct json_rules rules = {builder, .string_rest = builder_node(builder), .dialect = dialect};
    class_add(builder, rules.string_rest, rules.string_rest,
              class_of_range(builder, 0, LAST_CHARACTER), SPELLING_JSON);
    builder_bytes(builder, rules.string_rest, GRAMMAR_END, '"', '"');
    rules.space = builder_node(builder);
    builder_bytes(builder, rules.space, GRAMMAR_END, ' ', ' ');
    uint32_t node = builder_then_text(builder, rules.space, "\n");
    for (int i = 0; i <= MAX_INDENT; i++) {
        builder_skip(builder, node, GRAMMAR_END);
        uint32_t next = builder_then_text(builder, node, " ");
        builder_bytes(builder, node, next, '\t', '\t');
        node = next;
    }
    return rules;
}

uint32_t json_then_characters(struct grammar_builder *builder, uint32_t node, const char *text,
                              size_t size, enum spelling spelling)
{
    for (size_t at = 0; at < size && !builder_has_failed(builder); at += character_size(text[at])) {
        uint32_t key[] = {node, (uint32_t)character_at(text + at)};
        if (builder_shared_node(builder, SHARED_CHARACTER, key, sizeof key, &node))
            character_add(builder, key[0], node, key[1], spelling);
    }
    return node;
}

uint32_t json_then_string(const struct json_rules *rules, uint32_t from, const char *text,
                          size_t size)
{
    uint32_t node = builder_then_shared_text(rules->builder, from, "\"");
    node = json_then_characters(rules->builder, node, text, size, SPELLING_JSON);
    return builder_then_shared_text(rules->builder, node, "\"");
}

uint32_t json_then_space(const struct json_rules *rules, uint32_t from)
{
    return builder_then_maybe(rules->builder, from, rules->space);
}

uint32_t json_then_sign(const struct json_rules *rules, uint32_t from, const char *sign)
{
    return json_then_space(rules, builder_then_text(rules->builder, from, sign));
}

uint32_t json_then_key(const struct json_rules *rules, uint32_t from, const char *key)
{
    return json_then_sign(rules, json_then_string(rules, from, key, strlen(key)), ":");
}

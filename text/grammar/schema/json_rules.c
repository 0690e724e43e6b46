/* White space is bounded, so that a model cannot go on with it for ever. */
#include "text/grammar/schema/json_rules.h"

#include <string.h>

#include "text/grammar/pattern/characters.h"
#include "text/tokenizer/piece.h"

enum {
    MOST_INDENT = 32,
};

struct json_rules json_rules_make(struct sketch *sketch)
{
    struct json_rules rules = {sketch, .character = characters_rule_for_any(sketch)};
    rules.string_rest = sketch_node(sketch);
    sketch_call(sketch, rules.string_rest, rules.string_rest, rules.character);
    sketch_bytes(sketch, rules.string_rest, GRAMMAR_END, '"', '"');
    rules.space = sketch_node(sketch);
    sketch_bytes(sketch, rules.space, GRAMMAR_END, ' ', ' ');
    uint32_t node = sketch_then_text(sketch, rules.space, "\n");
    for (int i = 0; i <= MOST_INDENT; i++) {
        sketch_skip(sketch, node, GRAMMAR_END);
        uint32_t next = sketch_then_text(sketch, node, " ");
        sketch_bytes(sketch, node, next, '\t', '\t');
        node = next;
    }
    return rules;
}

uint32_t json_then_string_rest(const struct json_rules *rules, uint32_t node, const char *text,
                               size_t size)
{
    struct sketch *sketch = rules->sketch;
    for (size_t at = 0; at < size && !sketch_has_failed(sketch); at += character_size(text[at])) {
        uint32_t key[] = {node, (uint32_t)character_at(text + at)};
        if (sketch_shared_node(sketch, SHARED_CHARACTER, key, sizeof key, &node))
            character_add(sketch, key[0], node, key[1]);
    }
    return sketch_then_shared_text(sketch, node, "\"");
}

uint32_t json_then_string(const struct json_rules *rules, uint32_t from, const char *text,
                          size_t size)
{
    return json_then_string_rest(rules, sketch_then_shared_text(rules->sketch, from, "\""), text,
                                 size);
}

uint32_t json_then_space(const struct json_rules *rules, uint32_t from)
{
    return sketch_then_maybe(rules->sketch, from, rules->space);
}

uint32_t json_then_sign(const struct json_rules *rules, uint32_t from, const char *sign)
{
    return json_then_space(rules, sketch_then_text(rules->sketch, from, sign));
}

uint32_t json_then_key(const struct json_rules *rules, uint32_t from, const char *key)
{
    return json_then_sign(rules, json_then_string(rules, from, key, strlen(key)), ":");
}

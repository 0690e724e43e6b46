/* White space is bounded, so that a model cannot go on with it for ever. */
#include "text/grammar/json_rules.h"

#include <float.h>

#include "runtime/json_text.h"
#include "text/grammar/characters.h"

enum {
    MOST_INDENT = 32,
};

struct json_rules json_rules_make(struct sketch *sketch)
{
    struct json_rules rules = {sketch, sketch_node(sketch), characters_rule_for_any(sketch)};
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

static int spelling_add(const char *bytes, size_t size, void *buffer)
{
    return buffer_append(buffer, bytes, size) ? 0 : -1;
}

/* With no more digits than it takes to get the value back. */
uint32_t json_then_value(const struct json_rules *rules, uint32_t from, const json_t *value)
{
    struct buffer text = {.allocator = rules->sketch->edges.allocator};
    bool is_exact = false;
    for (int digits = DBL_DIG; value && !is_exact && digits <= DBL_DECIMAL_DIG; digits++) {
        buffer_truncate(&text, 0);
        json_text_write(value, spelling_add, &text,
                        JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(digits));
        json_t *parsed = text.failed ? NULL
                                     : json_text_parse(text.bytes, text.size,
                                                       JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        is_exact = json_equal(parsed, value);
        json_decref(parsed);
    }
    rules->sketch->edges.failed |= !is_exact;
    uint32_t node = sketch_then_bytes(rules->sketch, from, text.bytes, text.size);
    buffer_free(&text);
    return node;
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
    json_t *string = json_string(key);
    uint32_t node = json_then_value(rules, from, string);
    json_decref(string);
    return json_then_sign(rules, node, ":");
}

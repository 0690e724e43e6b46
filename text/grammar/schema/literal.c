/* Each nested value is a rule, so that each object has its own flags. */
#include "text/grammar/schema/literal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/grammar/schema/decimal.h"
#include "text/grammar/schema/object.h"

enum {
    /* JSON printers use an exponent outside these powers of ten. */
    USUAL_MIN_POWER = -3,
    USUAL_MAX_POWER = 6,
    /* Few printers would omit the exponent beyond this power, positive or negative. */
    PLAIN_MAX_POWER = 40,
    EFFORT_PER_REAL = 16,
};

static void text_add(struct grammar_builder *builder, uint32_t from, const char *text)
{
    builder_skip(builder, builder_then_shared_text(builder, from, text), GRAMMAR_END);
}

/* A whole number may end in ".0". */
static void plain_add(struct grammar_builder *builder, uint32_t from, const struct decimal *d)
{
    int power = decimal_top_power(d);
    for (; power >= 0 || !decimal_has_ended(d, power); power--) {
        char text[] = {'.', (char)('0' + decimal_digit(d, power)), '\0'};
        from = builder_then_shared_text(builder, from, text + (power != -1));
    }
    text_add(builder, from, "");
    if (power == -1)
        text_add(builder, from, ".0");
}

static void scientific_add(struct grammar_builder *builder, uint32_t from, const struct decimal *d)
{
    static const char *const zeros[] = {"", ".0"};
    char text[sizeof d->digits + 16];
    for (int has_zero = 0; has_zero <= (d->count == 1); has_zero++) {
        snprintf(text, sizeof text, "%c%s%se", d->digits[0], d->count > 1 ? "." : zeros[has_zero],
                 d->digits + 1);
        uint32_t marked = builder_then_shared_text(builder, from, text);
        snprintf(text, sizeof text, "%d", d->exponent);
        text_add(builder, marked, text);
        snprintf(text, sizeof text, "%+03d", d->exponent);
        text_add(builder, marked, text);
    }
}

static void real_add(struct grammar_builder *builder, uint32_t from, double value)
{
    if (!builder_spend(builder,
                       EFFORT_PER_REAL + (fabs(value) > 1 ? (uint64_t)log10(fabs(value)) : 0)))
        return;
    struct decimal d = decimal_from(fabs(value));
    from = builder_then_shared_text(builder, from, value < 0 ? "-" : "");
    if (abs(d.exponent) <= PLAIN_MAX_POWER)
        plain_add(builder, from, &d);
    if (d.exponent < USUAL_MIN_POWER || d.exponent > USUAL_MAX_POWER) {
        d = decimal_shortest(fabs(value));
        scientific_add(builder, from, &d);
    }
}

static void constant_add(const struct json_rules *rules, uint32_t from, const json_t *value)
{
    static const char *const names[][2] = {{"null", "None"}, {"true", "True"}, {"false", "False"}};
    for (int is_python = 0; is_python <= rules->dialect.has_python_constants; is_python++)
        text_add(rules->builder, from,
                 names[json_is_true(value) + 2 * json_is_false(value)][is_python]);
}

/* NOLINTBEGIN(misc-no-recursion): JSON's parser limits the depth */
uint32_t literal_rule(const struct json_rules *rules, const json_t *value)
{
    uint32_t rule = builder_node(rules->builder);
    literal_add(rules, rule, value, string_quotings(rules));
    return rule;
}

static void items_add(const struct json_rules *rules, uint32_t from, const json_t *array)
{
    struct grammar_builder *builder = rules->builder;
    uint32_t node = builder_then_text(builder, from, "[");
    for (size_t i = 0; i < json_array_size(array) && !builder_has_failed(builder); i++) {
        node = json_then_sign(rules, node, i ? "," : "");
        node = builder_then_value(builder, node, literal_rule(rules, json_array_get(array, i)));
    }
    builder_bytes(builder, json_then_space(rules, node), GRAMMAR_END, ']', ']');
}

static void members_add(const struct json_rules *rules, uint32_t from, const json_t *object)
{
    struct object_form form = object_form_empty(rules->builder);
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)object, name, value)
    {
        if (builder_has_failed(rules->builder))
            break;
        struct member member = {name, literal_rule(rules, value), .is_required = true};
        builder_append(rules->builder, &form.members, &member, sizeof member);
    }
    object_add(rules, from, &form);
    object_form_free(&form);
}

void literal_add(const struct json_rules *rules, uint32_t from, const json_t *value,
                 struct quotings quotings)
{
    struct grammar_builder *builder = rules->builder;
    char text[24];
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        members_add(rules, from, value);
        break;
    case JSON_ARRAY:
        items_add(rules, from, value);
        break;
    case JSON_STRING:
        for (size_t i = 0; i < quotings.count; i++)
            quoting_rest_add(builder, quotings.list[i],
                             quoting_then_start(builder, quotings.list[i], from), GRAMMAR_END,
                             json_string_value(value), json_string_length(value));
        break;
    case JSON_INTEGER:
        snprintf(text, sizeof text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        text_add(builder, from, text);
        break;
    case JSON_REAL:
        real_add(builder, from, json_real_value(value));
        break;
    case JSON_TRUE:
    case JSON_FALSE:
    case JSON_NULL:
        constant_add(rules, from, value);
        break;
    }
}
/* NOLINTEND(misc-no-recursion) */

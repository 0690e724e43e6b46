/* Converts jansson's trees, and prints as json.dumps does. Jansson cannot do the printing: it
 * spells reals and spacing differently, and knows nothing of marks. */
#include "text/template/values/json_value.h"

#include <math.h>
#include <stdio.h>

#include "runtime/utf8.h"
#include "text/template/values/print.h"

static struct value string_import(struct sandbox *box, const char *bytes, size_t size,
                                  const char *field)
{
    if (utf8_valid_prefix(bytes, size) != size) {
        error_invalid(box->error, field, "%s holds text that is not valid UTF-8", field);
        sandbox_abandon(box);
    }
    return value_string(box, (struct str){.bytes = bytes, .size = size, .mark = MARK_CALLER});
}

static struct value array_import(struct sandbox *box, const json_t *array, const char *field)
{
    struct value list = value_list(box, VALUE_LIST, json_array_size(array));
    for (size_t i = 0; i < json_array_size(array); i++)
        list_add(list, json_value_import(box, json_array_get(array, i), field));
    return list;
}

static struct value object_import(struct sandbox *box, const json_t *object, const char *field)
{
    struct value dict = value_dict(box, VALUE_DICT, json_object_size(object));
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)object, key, member)
    {
        struct pair *pair = &dict.dict->pairs[dict.dict->count++];
        pair->key = string_import(box, key, strlen(key), field);
        pair->value = json_value_import(box, member, field);
    }
    dict_index(box, dict.dict);
    return dict;
}

struct value json_value_import(struct sandbox *box, const json_t *json, const char *field)
{
    sandbox_descend(box);
    struct value value = value_none();
    if (json_is_object(json))
        value = object_import(box, json, field);
    else if (json_is_array(json))
        value = array_import(box, json, field);
    else if (json_is_string(json))
        value = string_import(box, json_string_value(json), json_string_length(json), field);
    else if (json_is_integer(json))
        value = value_integer(json_integer_value(json));
    else if (json_is_real(json))
        value = value_real(json_real_value(json));
    else if (json_is_boolean(json))
        value = value_boolean(json_is_true(json));
    sandbox_ascend(box);
    return value_marked(value, true);
}

static const char *escape_controls(int32_t character, struct escape *spare)
{
    static const char *const named[] = {
        ['\b'] = "\\b", ['\t'] = "\\t", ['\n'] = "\\n",  ['\f'] = "\\f",
        ['\r'] = "\\r", ['"'] = "\\\"", ['\\'] = "\\\\",
    };
    if ((size_t)character < COUNT_OF(named) && named[character])
        return named[character];
    if (character >= ' ')
        return NULL;
    snprintf(spare->text, sizeof spare->text, "\\u%04x", (unsigned)character);
    return spare->text;
}

static const char *escape_all_but_ascii(int32_t character, struct escape *spare)
{
    if (character <= '~')
        return escape_controls(character, spare);
    unsigned beyond = character - 0x10000;
    if (character < 0x10000)
        snprintf(spare->text, sizeof spare->text, "\\u%04x", (unsigned)character);
    else
        snprintf(spare->text, sizeof spare->text, "\\u%04x\\u%04x", 0xD800 | (beyond >> 10 & 0x3FF),
                 0xDC00 | (beyond & 0x3FF));
    return spare->text;
}

struct json_printer {
    struct writer *out;
    const struct json_style *style;
    int64_t level;
};

static void scalar_print(const struct json_printer *printer, struct value value)
{
    struct writer *out = printer->out;
    if (value.kind == VALUE_STRING) {
        bool from_caller = str_has_mark(value.string->str);
        writer_add_text(out, "\"", from_caller);
        print_escaped(out, value.string->str,
                      printer->style->ensure_ascii ? escape_all_but_ascii : escape_controls);
        writer_add_text(out, "\"", from_caller);
    } else if (value.kind == VALUE_NONE) {
        writer_add_text(out, "null", value.from_caller);
    } else if (value.kind == VALUE_BOOLEAN) {
        writer_add_text(out, value.integer ? "true" : "false", value.from_caller);
    } else if (value.kind == VALUE_REAL && !isfinite(value.real)) {
        const char *infinity = value.real < 0 ? "-Infinity" : "Infinity";
        writer_add_text(out, isnan(value.real) ? "NaN" : infinity, value.from_caller);
    } else if (value_has(value, TRAIT_NUMBER)) {
        print_repr(out, value);
    } else {
        value_refuse(out->box, value, "make JSON of");
    }
}

static void key_print(const struct json_printer *printer, struct value key)
{
    const char *quote = key.kind == VALUE_STRING ? "" : "\"";
    writer_add_text(printer->out, quote, key.from_caller);
    scalar_print(printer, key);
    writer_add_text(printer->out, quote, key.from_caller);
    writer_add(printer->out, printer->style->key_separator);
}

static void line_break(const struct json_printer *printer)
{
    if (printer->style->indent) {
        writer_add_text(printer->out, "\n", false);
        writer_repeat(printer->out, *printer->style->indent, printer->level);
    }
}

static const struct pair *pairs_in_order(const struct json_printer *printer,
                                         const struct dict *dict)
{
    if (!printer->style->sort_keys)
        return dict->pairs;
    struct pair *pairs = sandbox_new(printer->out->box, dict->count, sizeof *pairs);
    memcpy(pairs, dict->pairs, dict->count * sizeof *pairs);
    pairs_sort(printer->out->box, pairs, dict->count, false);
    return pairs;
}

static void tree_print(struct json_printer *printer, struct value value)
{
    bool is_dict = value.kind == VALUE_DICT;
    if (!is_dict && value.kind != VALUE_LIST && value.kind != VALUE_TUPLE) {
        scalar_print(printer, value);
        return;
    }
    struct writer *out = printer->out;
    const struct pair *pairs = is_dict ? pairs_in_order(printer, value.dict) : NULL;
    size_t count = value_length(out->box, value);
    sandbox_descend(out->box);
    writer_add_text(out, is_dict ? "{" : "[", value.from_caller);
    printer->level++;
    for (size_t i = 0; i < count; i++) {
        if (i)
            writer_add(out, printer->style->item_separator);
        line_break(printer);
        if (is_dict)
            key_print(printer, pairs[i].key);
        tree_print(printer, is_dict ? pairs[i].value : value.list->items[i]);
    }
    printer->level--;
    if (count)
        line_break(printer);
    writer_add_text(out, is_dict ? "}" : "]", value.from_caller);
    sandbox_ascend(out->box);
}

void json_value_print(struct writer *out, struct value value, const struct json_style *style)
{
    tree_print(&(struct json_printer){.out = out, .style = style}, value);
}

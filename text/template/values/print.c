/* Python's str() and repr() for each kind of value. */
#include "text/template/values/print.h"

#include <stdio.h>

#include "text/template/strings/letters.h"
#include "text/template/values/numeral.h"

enum {
    REAL_PRINT_STEPS = 200, /* finding the shortest digits takes up to 50 conversions */
};

void print_escaped(struct writer *out, struct str s, escape_fn *escape)
{
    size_t written = 0;
    for (size_t at = 0; at < s.size;) {
        size_t start = at;
        struct escape spare;
        const char *text = escape(str_next(s, &at), &spare);
        if (text) {
            writer_add(out, str_cut(s, written, start));
            writer_add_text(out, text, str_mark(s, start));
            written = at;
        }
    }
    writer_add(out, str_from(s, written));
}

static const char *escape_in_double_quotes(int32_t character, struct escape *spare)
{
    switch (character) {
    case '\\':
        return "\\\\";
    case '\n':
        return "\\n";
    case '\r':
        return "\\r";
    case '\t':
        return "\\t";
    default:
        if (letter_is_printable(character))
            return NULL;
        snprintf(spare->text, sizeof spare->text,
                 character < 0x100     ? "\\x%02x"
                 : character < 0x10000 ? "\\u%04x"
                                       : "\\U%08x",
                 (unsigned)character);
        return spare->text;
    }
}

static const char *escape_in_single_quotes(int32_t character, struct escape *spare)
{
    return character == '\'' ? "\\'" : escape_in_double_quotes(character, spare);
}

static const char *escape_in_html(int32_t character, struct escape *spare)
{
    static const char *const entities[] = {
        ['"'] = "&#34;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;",
    };
    (void)spare;
    return (size_t)character < COUNT_OF(entities) ? entities[character] : NULL;
}

static void string_repr(struct writer *out, const struct str *s)
{
    bool doubled = memchr(s->bytes, '\'', s->size) && !memchr(s->bytes, '"', s->size);
    const char *quote = doubled ? "\"" : "'";
    writer_add_text(out, quote, str_has_mark(*s));
    print_escaped(out, *s, doubled ? escape_in_double_quotes : escape_in_single_quotes);
    writer_add_text(out, quote, str_has_mark(*s));
}

static void list_repr(struct writer *out, struct value list, const char *open, const char *close)
{
    writer_add_text(out, open, list.from_caller);
    for (size_t i = 0; i < list.list->count; i++) {
        writer_add_text(out, i ? ", " : "", list.from_caller);
        print_repr(out, list.list->items[i]);
    }
    writer_add_text(out, close, list.from_caller);
}

static void dict_repr(struct writer *out, struct value dict, const char *open, const char *close)
{
    writer_add_text(out, open, dict.from_caller);
    for (size_t i = 0; i < dict.dict->count; i++) {
        writer_add_text(out, i ? ", " : "", dict.from_caller);
        print_repr(out, dict.dict->pairs[i].key);
        writer_add_text(out, ": ", dict.from_caller);
        print_repr(out, dict.dict->pairs[i].value);
    }
    writer_add_text(out, close, dict.from_caller);
}

void print_repr(struct writer *out, struct value value)
{
    sandbox_descend(out->box);
    switch (value.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        writer_add_text(out, value_type_name(value), value.from_caller);
        break;
    case VALUE_BOOLEAN:
        writer_add_text(out, value.integer ? "True" : "False", value.from_caller);
        break;
    case VALUE_INTEGER:
        writer_add_text(out, numeral_of_integer(value.integer).text, value.from_caller);
        break;
    case VALUE_REAL:
        sandbox_spend(out->box, REAL_PRINT_STEPS);
        writer_add_text(out, numeral_of_real(value.real).text, value.from_caller);
        break;
    case VALUE_STRING:
        string_repr(out, &value.string->str);
        break;
    case VALUE_LIST:
        list_repr(out, value, "[", "]");
        break;
    case VALUE_TUPLE:
        list_repr(out, value, "(", value.list->count == 1 ? ",)" : ")");
        break;
    case VALUE_DICT_KEYS:
    case VALUE_DICT_VALUES:
    case VALUE_DICT_ITEMS:
        writer_add_text(out, value_type_name(value), value.from_caller);
        list_repr(out, value, "([", "])");
        break;
    case VALUE_DICT:
        dict_repr(out, value, "{", "}");
        break;
    case VALUE_NAMESPACE:
        dict_repr(out, value, "<Namespace {", "}>");
        break;
    default:
        /* Python would print internals, such as an address, which no prompt is meant to hold. */
        value_refuse(out->box, value, "print");
    }
    sandbox_ascend(out->box);
}

void print_value(struct writer *out, struct value value)
{
    if (value.kind == VALUE_STRING)
        writer_add(out, value.string->str);
    else if (value.kind != VALUE_UNDEFINED)
        print_repr(out, value);
}

struct str print_to_str(struct sandbox *box, struct value value)
{
    if (value.kind == VALUE_STRING)
        return value.string->str;
    struct writer out = {.box = box};
    print_value(&out, value);
    return writer_str(&out);
}

struct value print_to_markup(struct sandbox *box, struct value value)
{
    if (value.is_markup)
        return value;
    struct writer out = {.box = box};
    print_escaped(&out, print_to_str(box, value), escape_in_html);
    struct value markup = value_string(box, writer_str(&out));
    markup.is_markup = true;
    return markup;
}

/* The filters that give text, other than those that are also methods of strings. */
#include "text/template/builtins/builtin.h"
#include "text/template/strings/format.h"
#include "text/template/strings/letters.h"
#include "text/template/strings/split.h"
#include "text/template/values/json_value.h"
#include "text/template/values/print.h"

static struct value filter_escape(const struct call *call)
{
    return print_to_markup(call->box, call->self);
}

static struct value filter_string(const struct call *call)
{
    if (call->self.kind == VALUE_STRING)
        return call->self;
    return value_string(call->box, print_to_str(call->box, call->self));
}

static struct value filter_safe(const struct call *call)
{
    struct value markup = filter_string(call);
    markup.is_markup = true;
    return markup;
}

static struct value filter_format(const struct call *call)
{
    struct sandbox *box = call->box;
    struct value values = {.kind = VALUE_DICT, .dict = call->rest.named};
    if (!call->rest.named)
        values = value_list_of(box, VALUE_TUPLE, call->rest.positional);
    return value_string(box, format_percent(box, print_to_str(box, call->self), values));
}

/* An indent is given as its text, or as a number of spaces. */
static struct str indent_of(struct sandbox *box, struct value width)
{
    if (width.kind == VALUE_STRING)
        return width.string->str;
    struct writer out = {.box = box};
    writer_repeat(&out, str_of(" "), value_as_integer(box, width));
    return writer_str(&out);
}

static struct value filter_indent(const struct call *call)
{
    struct sandbox *box = call->box;
    struct str indent = indent_of(box, call->given[0] ? *call->given[0] : value_integer(4));
    /* Add a line end, so that a final empty line counts. */
    struct writer ended = {.box = box};
    writer_add(&ended, value_as_str(box, call->self));
    writer_add_text(&ended, "\n", false);
    struct str s = writer_str(&ended);

    const struct list *lines = split_lines(box, s, false).list;
    struct writer out = {.box = box};
    for (size_t i = 0; i < lines->count; i++) {
        struct str line = lines->items[i].string->str;
        if (i)
            writer_add_text(&out, "\n", str_mark(s, line.bytes - s.bytes - 1));
        if (i ? line.size || call_flag(call, 2) : call_flag(call, 1))
            writer_add(&out, indent);
        writer_add(&out, line);
    }
    return value_string(box, writer_str(&out));
}

static struct value filter_title(const struct call *call)
{
    struct str s = print_to_str(call->box, call->self);
    return value_string(call->box, letters_recase(call->box, s, CASING_TITLE_FILTER));
}

/* This is transformers' tojson, which is json.dumps. Jinja's own sorts keys and escapes HTML. */
static struct value filter_tojson(const struct call *call)
{
    struct sandbox *box = call->box;
    bool indented = call_option(call, 1);
    struct str indent = indented ? indent_of(box, *call->given[1]) : str_of("");
    struct json_style style = {
        .item_separator = str_of(indented ? "," : ", "),
        .key_separator = str_of(": "),
        .indent = indented ? &indent : NULL,
        .ensure_ascii = call_flag(call, 0),
        .sort_keys = call_flag(call, 3),
    };
    if (call_option(call, 2)) {
        struct list separators = value_items(box, *call->given[2]);
        if (separators.count != 2)
            sandbox_fail(box, "tojson's separators must be a pair");
        style.item_separator = value_as_str(box, separators.items[0]);
        style.key_separator = value_as_str(box, separators.items[1]);
    }
    struct writer out = {.box = box};
    json_value_print(&out, call->self, &style);
    return value_string(box, writer_str(&out));
}

static struct value filter_trim(const struct call *call)
{
    struct sandbox *box = call->box;
    struct str set = call_str(call, 0, "");
    struct str s = print_to_str(box, call->self);
    return value_string(box, str_strip(box, s, call_option(call, 0) ? &set : NULL));
}

static struct value filter_truncate(const struct call *call)
{
    struct sandbox *box = call->box;
    int64_t length = call_integer(call, 0, 255);
    struct str ending = call_str(call, 2, "...");
    int64_t leeway = call_integer(call, 3, 5);
    int64_t ending_length = (int64_t)str_length(box, ending);
    if (length < ending_length || leeway < 0)
        sandbox_fail(box, "truncate needs room for its ending, and a leeway of 0 or more");
    if ((int64_t)value_length(box, call->self) - length <= leeway)
        return call->self;

    struct str s = value_as_str(box, call->self);
    s.size = str_offset(box, s, length - ending_length);
    size_t space = call_flag(call, 1) ? STR_NOT_FOUND : str_find_last(box, s, str_of(" "));
    struct writer out = {.box = box};
    writer_add(&out, str_cut(s, 0, MIN(space, s.size)));
    writer_add(&out, ending);
    return value_string(box, writer_str(&out));
}

static struct value filter_wordcount(const struct call *call)
{
    struct str s = print_to_str(call->box, call->self);
    sandbox_spend(call->box, s.size);
    int64_t count = 0;
    bool in_word = false;
    for (size_t at = 0; at < s.size;) {
        bool was_in_word = in_word;
        in_word = letter_is_in_word(str_next(s, &at));
        count += in_word && !was_in_word;
    }
    return value_integer(count);
}

const struct builtin builtin_text_filters[] = {
    {"e()", filter_escape},
    {"escape()", filter_escape},
    {"format(*)", filter_format},
    {"indent(width?, first?, blank?)", filter_indent},
    {"safe()", filter_safe},
    {"string()", filter_string},
    {"title()", filter_title},
    {"tojson(ensure_ascii?, indent?, separators?, sort_keys?)", filter_tojson},
    {"trim(chars?)", filter_trim},
    {"truncate(length?, killwords?, end?, leeway?)", filter_truncate},
    {"wordcount()", filter_wordcount},
    {0},
};

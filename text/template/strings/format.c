/* The % operator, str.format and strftime. The first two each parse a field's options in their own
 * syntax, and share the code that writes the field. An option that is not implemented is
 * refused. */
#include "text/template/strings/format.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>

#include "text/template/values/numeral.h"
#include "text/template/values/print.h"

enum {
    NO_PRECISION = -1,
    DEFAULT_PRECISION = 6,
};

struct field {
    struct str fill;
    enum alignment alignment;
    bool plus;
    int width;
    int precision;
    char type; /* one of "srdxfeg" */
};

void format_pad(struct writer *out, struct str s, enum alignment alignment, struct str fill,
                int64_t count)
{
    int64_t before = alignment == ALIGN_LEFT ? 0 : alignment == ALIGN_CENTER ? count / 2 : count;
    size_t sign = alignment == ALIGN_AFTER_SIGN && str_peek_in(s, 0, "+-");
    writer_add(out, str_cut(s, 0, sign));
    writer_repeat(out, fill, before);
    writer_add(out, str_from(s, sign));
    writer_repeat(out, fill, count - before);
}

static void number_write(struct writer *out, const struct field *field, struct value number)
{
    double real = value_as_real(out->box, number);
    if (field->plus && !signbit(real))
        writer_add_text(out, "+", number.from_caller);
    if (field->type == 'd' || field->type == 'x') {
        int64_t integer = value_as_integer(out->box, number);
        struct numeral numeral = numeral_of_integer(integer);
        if (field->type == 'x')
            snprintf(numeral.text, sizeof numeral.text, "%s%" PRIx64, integer < 0 ? "-" : "",
                     integer < 0 ? -(uint64_t)integer : (uint64_t)integer);
        writer_add_text(out, numeral.text, number.from_caller);
        return;
    }
    int precision = field->precision == NO_PRECISION ? DEFAULT_PRECISION : field->precision;
    struct str digits = numeral_to_precision(out->box, real, field->type, precision);
    digits.mark = number.from_caller;
    writer_add(out, digits);
}

static void field_write(struct writer *out, const struct field *field, struct value value)
{
    struct writer text = {.box = out->box};
    bool is_text = field->type == 's' || field->type == 'r';
    if (is_text)
        (field->type == 's' ? print_value : print_repr)(&text, value);
    else
        number_write(&text, field, value);
    struct str s = writer_str(&text);
    if (is_text && field->precision != NO_PRECISION)
        s.size = str_offset(out->box, s, field->precision);
    format_pad(out, s, field->alignment, field->fill,
               field->width - (int64_t)str_length(out->box, s));
}

static _Noreturn void pattern_refuse(struct sandbox *box, struct str pattern)
{
    sandbox_fail(box, "the format '%.*s' is not supported", STR_QUOTE(pattern));
}

/* Takes the first byte off `s` if it is in `set`, and returns it or NUL. */
static char option_take(struct str *s, const char *set)
{
    if (!str_peek_in(*s, 0, set))
        return '\0';
    *s = str_from(*s, 1);
    return s->bytes[-1];
}

static int count_take(struct sandbox *box, struct str *s)
{
    int count = 0;
    for (char digit; (digit = option_take(s, "0123456789"));) {
        sandbox_spend(box, 1);
        count = MIN(count * 10 + (digit - '0'), SANDBOX_MAX_TEXT_BYTES + 1);
    }
    return count;
}

static void sizes_take(struct sandbox *box, struct str *s, struct field *field)
{
    field->width = count_take(box, s);
    field->precision = option_take(s, ".") ? count_take(box, s) : NO_PRECISION;
}

/* Copies the text before the next byte in `stops`, and returns whether there is such a byte. */
static bool literal_copy(struct writer *out, struct str *s, const char *stops)
{
    size_t end = 0;
    while (end < s->size && !str_peek_in(*s, end, stops))
        end++;
    sandbox_spend(out->box, 1 + end);
    writer_add(out, str_cut(*s, 0, end));
    *s = str_from(*s, end);
    return s->size != 0;
}

/* Consumes the text through `end`, and returns the part before `end`. */
static struct str name_take(struct sandbox *box, struct str *s, const char *end)
{
    size_t size = str_find(box, *s, str_of(end));
    if (size == STR_NOT_FOUND)
        sandbox_fail(box, "the format lacks a closing '%s'", end);
    struct str name = str_cut(*s, 0, size);
    *s = str_from(*s, size + 1);
    return name;
}

static struct value named_get(struct sandbox *box, const struct dict *named, struct str name)
{
    const struct value *found = named ? dict_find(box, named, value_string(box, name)) : NULL;
    if (!found)
        sandbox_fail(box, "the format has no value for '%.*s'", STR_QUOTE(name));
    return *found;
}

static struct value positional_get(struct sandbox *box, struct list positional, size_t index)
{
    if (index >= positional.count)
        sandbox_fail(box, "the format has more fields than values");
    return positional.items[index];
}

static void percent_field_write(struct writer *out, struct str *rest, struct value value)
{
    struct str written = *rest;
    struct field field = {.alignment = ALIGN_RIGHT};
    bool zeros = false;
    for (char flag; (flag = option_take(rest, "-+0")); sandbox_spend(out->box, 1)) {
        field.alignment = flag == '-' ? ALIGN_LEFT : field.alignment;
        field.plus |= flag == '+';
        zeros |= flag == '0';
    }
    sizes_take(out->box, rest, &field);
    field.type = option_take(rest, field.precision == NO_PRECISION ? "srdxfeg" : "srfeg");
    if (!field.type)
        pattern_refuse(out->box, written);
    zeros &= field.alignment == ALIGN_RIGHT && field.type != 's' && field.type != 'r';
    field.alignment = zeros ? ALIGN_AFTER_SIGN : field.alignment;
    field.fill = str_marked(zeros ? "0" : " ", str_mark(written, 0));
    if (field.type == 'd' && value.kind == VALUE_REAL && fabs(value.real) < 0x1p63)
        value = value_marked(value_integer((int64_t)value.real), value.from_caller);
    field_write(out, &field, value);
}

struct str format_percent(struct sandbox *box, struct str pattern, struct value values)
{
    struct list positional = values.kind == VALUE_TUPLE ? *values.list : (struct list){&values, 1};
    const struct dict *named = values.kind == VALUE_DICT ? values.dict : NULL;
    struct writer out = {.box = box};
    size_t used = 0;
    while (literal_copy(&out, &pattern, "%")) {
        pattern = str_from(pattern, 1);
        if (str_peek(pattern, 0) == '%') {
            writer_add(&out, str_cut(pattern, 0, 1));
            pattern = str_from(pattern, 1);
        } else if (option_take(&pattern, "(")) {
            struct value value = named_get(box, named, name_take(box, &pattern, ")"));
            percent_field_write(&out, &pattern, value);
        } else {
            percent_field_write(&out, &pattern, positional_get(box, positional, used++));
        }
    }
    if (used < positional.count && !named)
        sandbox_fail(box, "the format has fewer fields than values");
    return writer_str(&out);
}

/* `options` is what follows the field's name: [!s or !r][:[[fill]align][+][0][width][.n][type]] */
static void brace_field_write(struct writer *out, struct str options, struct value value)
{
    struct str rest = options;
    if (option_take(&rest, "!")) {
        struct writer text = {.box = out->box};
        char conversion = option_take(&rest, "sr");
        if (!conversion)
            pattern_refuse(out->box, options);
        (conversion == 's' ? print_value : print_repr)(&text, value);
        value = value_string(out->box, writer_str(&text));
    }
    option_take(&rest, ":");
    bool is_number = rest.size && value_has(value, TRAIT_NUMBER);
    size_t fill_size = str_offset(out->box, rest, 1);
    fill_size = str_peek_in(rest, fill_size, "<>^=") ? fill_size : 0;
    struct field field = {.fill = str_cut(rest, 0, fill_size)};
    rest = str_from(rest, fill_size);
    field.alignment = (enum alignment)option_take(&rest, "<>^=");
    field.plus = is_number && option_take(&rest, "+");
    bool zeros = option_take(&rest, "0");
    sizes_take(out->box, &rest, &field);
    field.type = option_take(&rest, is_number ? "dxfeg" : "s");

    bool untyped_number = is_number && !field.type;
    if (rest.size || (untyped_number && (field.plus || field.precision != NO_PRECISION)))
        pattern_refuse(out->box, options);
    if (!field.type)
        field.type = is_number && value_is_whole(value) ? 'd' : 's';
    if (!fill_size)
        field.fill = str_marked(zeros ? "0" : " ", str_has_mark(options));
    if (!field.alignment)
        field.alignment = !is_number ? ALIGN_LEFT : zeros ? ALIGN_AFTER_SIGN : ALIGN_RIGHT;
    field_write(out, &field, value);
}

struct str format_braces(struct sandbox *box, struct str pattern, struct list positional,
                         const struct dict *named)
{
    struct writer out = {.box = box};
    size_t used = 0;
    while (literal_copy(&out, &pattern, "{}")) {
        if (str_peek(pattern, 1) == pattern.bytes[0]) {
            writer_add(&out, str_cut(pattern, 0, 1));
            pattern = str_from(pattern, 2);
            continue;
        }
        if (!option_take(&pattern, "{"))
            sandbox_fail(box, "the format has a single '}'");
        struct str options = name_take(box, &pattern, "}");
        struct writer name = {.box = box};
        literal_copy(&name, &options, "!:");
        int64_t index = name.size ? 0 : (int64_t)used++;
        if (!name.size || numeral_read_integer(box, writer_str(&name), 10, &index))
            brace_field_write(&out, options, positional_get(box, positional, index));
        else
            brace_field_write(&out, options, named_get(box, named, writer_str(&name)));
    }
    return writer_str(&out);
}

static void time_field_write(struct writer *out, struct str field, const struct tm *time)
{
    char directive[4] = {0};
    char text[64];
    memcpy(directive, field.bytes, field.size);
    locale_t english = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!english) {
        error_no_memory(out->box->error);
        sandbox_abandon(out->box);
    }
    text[strftime_l(text, sizeof text, directive, time, english)] = '\0';
    freelocale(english);

    /* Python adds microseconds, and its datetime.now() has no zone. */
    const char *shown = str_is(field, "%f") ? "000000" : str_peek_in(field, 1, "zZ") ? "" : text;
    writer_add_text(out, shown, str_has_mark(field));
}

struct str format_time(struct sandbox *box, struct str pattern)
{
    struct tm time;
    if (!localtime_r(&box->now, &time))
        sandbox_fail(box, "the time is out of range");
    struct writer out = {.box = box};
    while (literal_copy(&out, &pattern, "%")) {
        size_t size = 1 + str_peek_in(pattern, 1, "-_0^#EO");
        size += str_peek(pattern, size) > ' ' && str_peek(pattern, size) <= '~';
        sandbox_spend(box, 10);
        time_field_write(&out, str_cut(pattern, 0, size), &time);
        pattern = str_from(pattern, size);
    }
    return writer_str(&out);
}

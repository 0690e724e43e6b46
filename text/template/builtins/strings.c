/* The methods of strings. Those that are also filters take any value, and work on its text. */
#include "text/template/builtins/builtin.h"
#include "text/template/strings/format.h"
#include "text/template/strings/letters.h"
#include "text/template/strings/split.h"
#include "text/template/values/access.h"
#include "text/template/values/print.h"

static struct str self_text(const struct call *call)
{
    return print_to_str(call->box, call->self);
}

static struct str first_text(const struct call *call)
{
    return value_as_str(call->box, *call->given[0]);
}

/* The first argument, or NULL for white space. */
static const struct str *first_text_or_space(const struct call *call)
{
    if (!call_option(call, 0))
        return NULL;
    first_text(call);
    return &call->given[0]->string->str;
}

static struct value self_recase(const struct call *call, enum casing casing)
{
    return value_string(call->box, letters_recase(call->box, self_text(call), casing));
}

static struct value string_capitalize(const struct call *call)
{
    return self_recase(call, CASING_CAPITALIZE);
}

static struct value string_lower(const struct call *call)
{
    return self_recase(call, CASING_LOWER);
}

static struct value string_title(const struct call *call)
{
    return self_recase(call, CASING_TITLE_METHOD);
}

static struct value string_upper(const struct call *call)
{
    return self_recase(call, CASING_UPPER);
}

static struct value string_strip(const struct call *call)
{
    const struct str *set = first_text_or_space(call);
    return value_string(call->box, str_strip(call->box, self_text(call), set));
}

static struct value string_lstrip(const struct call *call)
{
    const struct str *set = first_text_or_space(call);
    return value_string(call->box, str_strip_left(call->box, self_text(call), set));
}

static struct value string_rstrip(const struct call *call)
{
    const struct str *set = first_text_or_space(call);
    return value_string(call->box, str_strip_right(call->box, self_text(call), set));
}

static struct value string_removeprefix(const struct call *call)
{
    struct str s = self_text(call);
    struct str prefix = first_text(call);
    sandbox_spend_scan(call->box, prefix.size);
    return value_string(call->box, str_from(s, str_starts_with(s, prefix) ? prefix.size : 0));
}

static struct value string_removesuffix(const struct call *call)
{
    struct str s = self_text(call);
    struct str suffix = first_text(call);
    sandbox_spend_scan(call->box, suffix.size);
    s.size -= str_ends_with(s, suffix) ? suffix.size : 0;
    return value_string(call->box, s);
}

static struct value string_replace(const struct call *call)
{
    struct sandbox *box = call->box;
    struct str s = self_text(call);
    struct str old = print_to_str(box, *call->given[0]);
    struct str replacement = print_to_str(box, *call->given[1]);
    int64_t limit = call_integer(call, 2, -1);
    struct writer out = {.box = box};
    for (int64_t done = 0; done != limit; done++) {
        /* The empty string is found before every character, and at the end. */
        size_t at = old.size || !done ? str_find(box, s, old) : str_offset(box, s, 1);
        if (at == STR_NOT_FOUND || (done && !s.size))
            break;
        writer_add(&out, str_cut(s, 0, at));
        writer_add(&out, replacement);
        s = str_from(s, at + old.size);
    }
    if (out.size == 0)
        return value_string(box, s);
    writer_add(&out, s);
    return value_string(box, writer_str(&out));
}

static struct value string_split(const struct call *call)
{
    return split_at(call->box, self_text(call), first_text_or_space(call),
                    call_integer(call, 1, -1), false);
}

static struct value string_rsplit(const struct call *call)
{
    return split_at(call->box, self_text(call), first_text_or_space(call),
                    call_integer(call, 1, -1), true);
}

static struct value string_splitlines(const struct call *call)
{
    return split_lines(call->box, self_text(call), call_flag(call, 0));
}

static struct value self_partition(const struct call *call, bool from_right)
{
    struct sandbox *box = call->box;
    struct str s = self_text(call);
    struct str separator = first_text(call);
    const struct list *halves = split_at(box, s, &separator, 1, from_right).list;
    size_t start = halves->count == 1 && from_right ? 0 : halves->items[0].string->str.size;
    size_t end = halves->count == 1 ? start : start + separator.size;
    struct value parts = value_list(box, VALUE_TUPLE, 3);
    list_add(parts, value_string(box, str_cut(s, 0, start)));
    list_add(parts, value_string(box, str_cut(s, start, end)));
    list_add(parts, value_string(box, str_from(s, end)));
    return parts;
}

static struct value string_partition(const struct call *call)
{
    return self_partition(call, false);
}

static struct value string_rpartition(const struct call *call)
{
    return self_partition(call, true);
}

static struct value string_join(const struct call *call)
{
    struct list items = value_items(call->box, *call->given[0]);
    struct writer out = {.box = call->box};
    sandbox_spend(call->box, items.count);
    for (size_t i = 0; i < items.count; i++) {
        if (i)
            writer_add(&out, self_text(call));
        writer_add(&out, value_as_str(call->box, items.items[i]));
    }
    return value_string(call->box, writer_str(&out));
}

/* The part of the string between a search's second and third arguments, start and end. */
static struct str self_window(const struct call *call)
{
    if (!call->given[1] && !call->given[2])
        return self_text(call);
    struct value bounds[3] = {value_none(), value_none(), value_none()};
    for (int i = 0; i < 2; i++)
        if (call->given[i + 1])
            bounds[i] = *call->given[i + 1];
    return access_slice(call->box, call->self, bounds).string->str;
}

static struct value affix_match(const struct call *call, bool (*matches)(struct str, struct str))
{
    struct value given = *call->given[0];
    struct list choices = given.kind == VALUE_TUPLE ? *given.list : (struct list){&given, 1};
    struct str window = self_window(call);
    for (size_t i = 0; i < choices.count; i++) {
        struct str affix = value_as_str(call->box, choices.items[i]);
        sandbox_spend_scan(call->box, affix.size);
        if (matches(window, affix))
            return value_boolean(true);
    }
    return value_boolean(false);
}

static struct value string_startswith(const struct call *call)
{
    return affix_match(call, str_starts_with);
}

static struct value string_endswith(const struct call *call)
{
    return affix_match(call, str_ends_with);
}

static struct value string_count(const struct call *call)
{
    struct str window = self_window(call);
    struct str needle = first_text(call);
    if (needle.size == 0)
        return value_integer((int64_t)str_length(call->box, window) + 1);
    int64_t count = 0;
    for (size_t at; (at = str_find(call->box, window, needle)) != STR_NOT_FOUND; count++)
        window = str_from(window, at + needle.size);
    return value_integer(count);
}

static struct value self_search(const struct call *call, bool from_right, bool must_find)
{
    struct str window = self_window(call);
    size_t at = (from_right ? str_find_last : str_find)(call->box, window, first_text(call));
    if (at == STR_NOT_FOUND && must_find)
        sandbox_fail(call->box, "the string does not hold '%.*s'", STR_QUOTE(first_text(call)));
    if (at == STR_NOT_FOUND)
        return value_integer(-1);
    struct str s = self_text(call);
    s.size = window.bytes - s.bytes + at;
    return value_integer((int64_t)str_length(call->box, s));
}

static struct value string_find(const struct call *call)
{
    return self_search(call, false, false);
}

static struct value string_rfind(const struct call *call)
{
    return self_search(call, true, false);
}

static struct value string_index(const struct call *call)
{
    return self_search(call, false, true);
}

static struct value string_rindex(const struct call *call)
{
    return self_search(call, true, true);
}

static struct value self_is_all(const struct call *call, bool (*in_class)(int32_t))
{
    struct str s = self_text(call);
    bool all = s.size != 0;
    for (size_t at = 0; all && at < s.size; sandbox_spend(call->box, 1))
        all = in_class(str_next(s, &at));
    return value_boolean(all);
}

static struct value string_isalnum(const struct call *call)
{
    return self_is_all(call, letter_is_alphanumeric);
}

static struct value string_isalpha(const struct call *call)
{
    return self_is_all(call, letter_is_alphabetic);
}

static struct value string_isdigit(const struct call *call)
{
    return self_is_all(call, letter_is_digit);
}

static struct value string_isspace(const struct call *call)
{
    return self_is_all(call, letter_is_space);
}

static struct value string_islower(const struct call *call)
{
    return value_boolean(letters_have_case(call->box, self_text(call), false));
}

static struct value string_isupper(const struct call *call)
{
    return value_boolean(letters_have_case(call->box, self_text(call), true));
}

static struct value self_pad(const struct call *call, enum alignment alignment, const char *fill)
{
    struct str s = self_text(call);
    struct str filler = call_str(call, 1, fill);
    if (str_length(call->box, filler) != 1)
        sandbox_fail(call->box, "the fill must be one character");
    int64_t width = call_integer(call, 0, 80);
    int64_t missing = MAX(width, 0) - (int64_t)str_length(call->box, s);
    struct writer out = {.box = call->box};
    /* When the sides cannot be equal, str.center favours the left if the width is odd. */
    if (alignment == ALIGN_CENTER && missing > 0 && missing % 2 && width % 2) {
        writer_add(&out, filler);
        missing--;
    }
    format_pad(&out, s, alignment, filler, missing);
    return value_string(call->box, writer_str(&out));
}

static struct value string_center(const struct call *call)
{
    return self_pad(call, ALIGN_CENTER, " ");
}

static struct value string_ljust(const struct call *call)
{
    return self_pad(call, ALIGN_LEFT, " ");
}

static struct value string_rjust(const struct call *call)
{
    return self_pad(call, ALIGN_RIGHT, " ");
}

static struct value string_zfill(const struct call *call)
{
    return self_pad(call, ALIGN_AFTER_SIGN, "0");
}

static struct value string_format(const struct call *call)
{
    return value_string(call->box, format_braces(call->box, self_text(call), call->rest.positional,
                                                 call->rest.named));
}

const struct builtin builtin_string_filter_methods[] = {
    {"capitalize()", string_capitalize}, {"center(width?, fillchar?)", string_center},
    {"lower()", string_lower},           {"replace(old, new, count?)", string_replace},
    {"upper()", string_upper},           {0},
};

const struct builtin builtin_string_methods[] = {
    {"count(sub, start?, end?)", string_count},
    {"endswith(suffix, start?, end?)", string_endswith},
    {"find(sub, start?, end?)", string_find},
    {"format(*)", string_format},
    {"index(sub, start?, end?)", string_index},
    {"isalnum()", string_isalnum},
    {"isalpha()", string_isalpha},
    {"isdigit()", string_isdigit},
    {"islower()", string_islower},
    {"isspace()", string_isspace},
    {"isupper()", string_isupper},
    {"join(iterable)", string_join},
    {"ljust(width, fillchar?)", string_ljust},
    {"lstrip(chars?)", string_lstrip},
    {"partition(sep)", string_partition},
    {"removeprefix(prefix)", string_removeprefix},
    {"removesuffix(suffix)", string_removesuffix},
    {"rfind(sub, start?, end?)", string_rfind},
    {"rindex(sub, start?, end?)", string_rindex},
    {"rjust(width, fillchar?)", string_rjust},
    {"rpartition(sep)", string_rpartition},
    {"rsplit(sep?, maxsplit?)", string_rsplit},
    {"rstrip(chars?)", string_rstrip},
    {"split(sep?, maxsplit?)", string_split},
    {"splitlines(keepends?)", string_splitlines},
    {"startswith(prefix, start?, end?)", string_startswith},
    {"strip(chars?)", string_strip},
    {"title()", string_title},
    {"zfill(width)", string_zfill},
    {0},
};

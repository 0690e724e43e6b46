/* Attributes, items and slices. Strings count by character. */
#include "text/template/values/access.h"

#include "text/template/builtins/builtin.h"
#include "text/template/interpreter/loop.h"
#include "text/template/strings/markup.h"
#include "text/template/values/numeral.h"

/* The indices start, start + step, and so on. */
struct stride {
    int64_t start;
    int64_t step;
    size_t count;
};

static void owner_check(struct sandbox *box, struct value owner)
{
    if (owner.kind == VALUE_UNDEFINED)
        value_refuse(box, owner, "look into");
}

struct value access_member(struct sandbox *box, struct value owner, struct value name)
{
    owner_check(box, owner);
    const struct str *text = &name.string->str;
    if (owner.kind == VALUE_NAMESPACE) {
        const struct value *found = dict_find(box, owner.dict, name);
        return found ? *found : value_undefined(text);
    }
    const struct builtin *method = builtin_find_method(owner.kind, *text);
    if (method)
        return builtin_bind(box, method, owner);
    return owner.kind == VALUE_LOOP ? loop_attribute(box, owner.loop, text) : value_undefined(text);
}

struct value access_attribute(struct sandbox *box, struct value owner, struct value name)
{
    struct value member = access_member(box, owner, name);
    if (owner.kind != VALUE_DICT || member.kind != VALUE_UNDEFINED)
        return member;
    const struct value *found = dict_find(box, owner.dict, name);
    return found ? *found : member;
}

static struct value substring(struct sandbox *box, struct str s, size_t start, size_t count)
{
    s = str_from(s, str_offset(box, s, start));
    return value_string(box, str_cut(s, 0, str_offset(box, s, count)));
}

struct value access_item(struct sandbox *box, struct value owner, struct value key)
{
    owner_check(box, owner);
    const struct value *found = owner.kind == VALUE_DICT ? dict_find(box, owner.dict, key) : NULL;
    if (found)
        return *found;
    if (key.kind == VALUE_STRING)
        return access_member(box, owner, key);
    if (!value_has(owner, TRAIT_INDEXED) || !value_is_whole(key))
        return value_undefined(NULL);

    int64_t length = (int64_t)value_length(box, owner);
    int64_t index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length)
        return value_undefined(NULL);
    if (owner.kind == VALUE_STRING)
        return markup_inherit(substring(box, owner.string->str, index, 1), owner);
    return owner.list->items[index];
}

struct value access_path(struct sandbox *box, struct value owner, struct value path)
{
    if (path.kind != VALUE_STRING)
        return access_item(box, owner, path);
    for (struct str rest = path.string->str;;) {
        size_t dot = str_find(box, rest, str_of("."));
        struct str part = str_cut(rest, 0, MIN(dot, rest.size));
        struct value key = part.size == path.string->str.size ? path : value_string(box, part);
        int64_t index;
        if (str_peek_in(part, 0, "0123456789") && numeral_read_integer(box, part, 10, &index))
            key = value_integer(index);
        owner = access_item(box, owner, key);
        if (dot == STR_NOT_FOUND)
            return owner;
        rest = str_from(rest, dot + 1);
    }
}

static int64_t bound_resolve(struct sandbox *box, struct value bound, int64_t length,
                             bool backwards, int64_t fallback)
{
    if (bound.kind == VALUE_NONE)
        return fallback;
    int64_t index = value_as_integer(box, bound);
    index += index < 0 ? length : 0;
    return MAX(MIN(index, length - backwards), -backwards);
}

static struct stride stride_resolve(struct sandbox *box, const struct value bounds[3],
                                    int64_t length)
{
    int64_t step = bounds[2].kind == VALUE_NONE ? 1 : value_as_integer(box, bounds[2]);
    if (step == 0)
        sandbox_fail(box, "a slice's step cannot be zero");
    bool backwards = step < 0;
    int64_t start = bound_resolve(box, bounds[0], length, backwards, backwards ? length - 1 : 0);
    int64_t stop = bound_resolve(box, bounds[1], length, backwards, backwards ? -1 : length);
    int64_t span = MAX(backwards ? start - stop : stop - start, 0);
    return (struct stride){start, step,
                           divide_up(span, backwards ? -(uint64_t)step : (uint64_t)step)};
}

static struct value string_stride(struct sandbox *box, struct str s, struct stride stride)
{
    if (stride.step == 1)
        return substring(box, s, stride.start, stride.count);
    struct writer out = {.box = box};
    size_t at = stride.count ? str_offset(box, s, stride.start) : 0;
    sandbox_spend(box, s.size);
    for (size_t i = 0; i < stride.count; i++) {
        for (int64_t moved = 0; i && moved != stride.step; moved += stride.step < 0 ? -1 : 1)
            (stride.step < 0 ? str_previous : str_next)(s, &at);
        size_t end = at;
        str_next(s, &end);
        writer_add(&out, str_cut(s, at, end));
    }
    return value_string(box, writer_str(&out));
}

struct value access_slice(struct sandbox *box, struct value sequence, const struct value bounds[3])
{
    if (!value_has(sequence, TRAIT_INDEXED))
        value_refuse(box, sequence, "slice");
    struct stride stride = stride_resolve(box, bounds, (int64_t)value_length(box, sequence));
    if (sequence.kind == VALUE_STRING)
        return markup_inherit(string_stride(box, sequence.string->str, stride), sequence);
    struct value *items = sequence.list->items;
    if (stride.step == 1)
        return value_list_of(box, sequence.kind, (struct list){items + stride.start, stride.count});
    struct value slice = value_list(box, sequence.kind, stride.count);
    for (int64_t i = 0; i < (int64_t)stride.count; i++)
        list_add(slice, items[stride.start + i * stride.step]);
    return slice;
}

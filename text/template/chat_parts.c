/* The part at index n of the list has the mark FIRST_MARK + n. */
#include "text/template/chat_parts.h"

enum {
    FIRST_MARK = MARK_CALLER + 1,
};

/* NULL if `owner` is NULL, is no dict, or lacks the key. */
static struct value *member_find(struct sandbox *box, const struct value *owner, const char *key)
{
    struct string name = {.str = str_of(key)};
    if (!owner || owner->kind != VALUE_DICT)
        return NULL;
    return dict_find(box, owner->dict, (struct value){.kind = VALUE_STRING, .string = &name});
}

/* With or without OpenAI's wrapping. */
static const struct value *function_find(struct sandbox *box, const struct value *wrapper)
{
    const struct value *function = member_find(box, wrapper, "function");
    return function ? function : wrapper;
}

static bool is_text(const struct value *value)
{
    if (!value || value->kind != VALUE_STRING)
        return false;
    struct str s = value->string->str;
    size_t at = 0;
    while (str_peek_in(s, at, " \t\r\n"))
        at++;
    return at < s.size;
}

static uint32_t part_add(struct sandbox *box, struct chat_parts *parts, struct chat_part part)
{
    if (parts->count == parts->capacity) {
        parts->capacity = MAX(2 * parts->capacity, 8);
        parts->list = sandbox_grow(box, parts->list, parts->count, parts->capacity, sizeof part);
    }
    parts->list[parts->count] = part;
    return FIRST_MARK + (uint32_t)parts->count++;
}

/* The string has just been imported, so nothing else refers to it yet. */
static void string_mark(const struct value *value, uint32_t mark)
{
    if (value->kind == VALUE_STRING)
        ((struct string *)value->string)->str.mark = mark;
}

static void text_mark(struct sandbox *box, struct chat_parts *parts, const struct value *value,
                      struct chat_part part)
{
    if (is_text(value))
        string_mark(value, part_add(box, parts, part));
}

/* Kimi's ids are like functions.NAME:0, and its template shows only the id. */
static bool id_holds_name(const struct value *id, const struct value *name)
{
    static const char prefix[] = "functions.";
    if (!is_text(id) || !is_text(name) || !str_starts_with(id->string->str, str_of(prefix)))
        return false;
    return str_starts_with(str_from(id->string->str, strlen(prefix)), name->string->str);
}

static void call_mark(struct sandbox *box, struct chat_parts *parts, const struct value *call,
                      struct chat_part part)
{
    const struct value *function = function_find(box, call);
    const struct value *name = member_find(box, function, "name");
    const struct value *id = member_find(box, call, "id");
    text_mark(box, parts, name, part);
    if (id_holds_name(id, name))
        string_mark(id, name->string->str.mark);
    part.kind = PART_ARGUMENTS;
    const struct value *arguments = member_find(box, function, "arguments");
    if (is_text(arguments) && !str_is(arguments->string->str, "{}"))
        text_mark(box, parts, arguments, part);
    if (!arguments || arguments->kind != VALUE_DICT)
        return;
    uint32_t mark = 0;
    for (size_t i = 0; i < arguments->dict->count; i++) {
        const struct pair *pair = &arguments->dict->pairs[i];
        if (!mark && is_text(&pair->key))
            mark = part_add(box, parts, part);
        if (mark) {
            string_mark(&pair->key, mark);
            string_mark(&pair->value, mark);
        }
    }
}

static void message_mark(struct sandbox *box, struct chat_parts *parts, const struct value *message,
                         uint32_t index)
{
    text_mark(box, parts, member_find(box, message, "content"),
              (struct chat_part){.kind = PART_CONTENT, .index = index});
    call_mark(box, parts, member_find(box, message, "function_call"),
              (struct chat_part){.kind = PART_CALL, .index = index});
    const struct value *calls = member_find(box, message, "tool_calls");
    for (uint32_t i = 0; calls && calls->kind == VALUE_LIST && i < calls->list->count; i++)
        call_mark(box, parts, &calls->list->items[i],
                  (struct chat_part){.kind = PART_CALL, .index = index, .call = i});
}

struct chat_parts chat_parts_mark(struct sandbox *box, struct value messages, struct value tools)
{
    struct chat_parts parts = {0};
    for (uint32_t i = 0; i < messages.list->count; i++)
        message_mark(box, &parts, &messages.list->items[i], i);
    for (uint32_t i = 0; tools.kind == VALUE_LIST && i < tools.list->count; i++)
        text_mark(box, &parts, member_find(box, function_find(box, &tools.list->items[i]), "name"),
                  (struct chat_part){.kind = PART_TOOL, .index = i});
    return parts;
}

void chat_parts_list_omitted(struct sandbox *box, struct chat_parts parts, struct str output,
                             struct buffer *omitted)
{
    /* The first byte of the output that has each mark, or NULL. */
    const char **firsts = sandbox_new(box, FIRST_MARK + parts.count, sizeof *firsts);
    for (struct str rest = output; rest.size > 0; rest = str_from(rest, str_run_size(rest))) {
        if (!firsts[str_mark(rest, 0)])
            firsts[str_mark(rest, 0)] = rest.bytes;
    }
    firsts += FIRST_MARK;
    for (size_t i = 0; i < parts.count; i++) {
        if (firsts[i])
            continue;
        struct chat_part part = parts.list[i];
        bool precedes_call = i + 1 < parts.count && parts.list[i + 1].kind == PART_CALL &&
                             parts.list[i + 1].index == part.index;
        if (part.kind == PART_CONTENT && precedes_call && firsts[i + 1])
            part.call_offset = (size_t)(firsts[i + 1] - output.bytes);
        buffer_append(omitted, &part, sizeof part);
    }
    if (omitted->failed) {
        error_no_memory(box->error);
        sandbox_abandon(box);
    }
}

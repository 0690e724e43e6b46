/* Puts Anthropic's tools and tool_choice in a chat request's form. */
#include "cli/api/messages/tools.h"

#include "cli/api/fields.h"
#include "cli/api/translation.h"
#include "cli/base/buffer.h"
#include "cli/base/json_reals.h"

struct tool_set tool_set_new(void)
{
    return (struct tool_set){alloc_check(json_object()), alloc_check(json_object())};
}

void tool_set_free(struct tool_set *set)
{
    json_decref(set->defined);
    json_decref(set->hidden);
}

static bool tool_check(json_t *tool, struct failure *failure)
{
    const json_t *type = json_member(tool, "type");
    if (json_is_string(type) && !text_is(type, "custom"))
        return fail(failure, TROUPE_UNSUPPORTED,
                    "a tool of type \"%.60s\" is not supported. Define your own tool, with a name "
                    "and an input_schema",
                    json_string_value(type));
    const char *name = json_c_string(json_object_get(tool, "name"));
    if (!name || !*name || !json_is_object(json_object_get(tool, "input_schema")))
        return fail_field(failure, "tools",
                          "a tool must have a name, and an input_schema that is an object");
    const json_t *description = json_member(tool, "description");
    if (description && !json_is_string(description))
        return fail_field(failure, "tools", "description must be a string");
    const json_t *examples = json_member(tool, "input_examples");
    const json_t *is_deferred = json_member(tool, "defer_loading");
    if ((examples && !json_is_array(examples)) || (is_deferred && !json_is_boolean(is_deferred)))
        return fail_field(failure, "tools",
                          "input_examples must be a list, and defer_loading true or false");
    return keys_check(tool,
                      KEYS("type", "name", "description", "input_schema", "input_examples",
                           "strict", "defer_loading", "cache_control", "eager_input_streaming",
                           "allowed_callers"),
                      "tools", "the tool", failure) &&
           tool_callers_check(tool, failure);
}

/* Templates have no place for input_examples, so those follow the description. May be NULL. */
static json_t *description_make(const json_t *tool)
{
    json_t *description = json_member(tool, "description");
    const json_t *examples = json_object_get(tool, "input_examples");
    if (json_array_size(examples) == 0)
        return json_incref(description);
    struct buffer text = {0};
    if (json_string_length(description)) {
        buffer_append(&text, json_string_value(description), json_string_length(description));
        buffer_append_text(&text, "\n\n");
    }
    SCOPED char *listed = json_dumps_with_short_reals(examples);
    buffer_format(&text, "Examples of input: %s", listed);
    description = json_string_lossy(text.bytes, text.size);
    buffer_free(&text);
    return description;
}

static const char *name_of(const json_t *tool)
{
    return json_c_string(json_object_get(tool, "name"));
}

/* The tool has passed tool_check. It replaces any tool of the same name. */
static void tool_define(struct tool_set *set, const json_t *tool)
{
    json_t *description = description_make(tool);
    json_object_set_new(set->defined, name_of(tool),
                        chat_tool_new(name_of(tool), description,
                                      json_object_get(tool, "input_schema"),
                                      json_member(tool, "strict")));
    json_decref(description);
}

bool tool_set_read(struct tool_set *set, json_t *tools, struct failure *failure)
{
    if (tools && !json_is_array(tools))
        return fail_field(failure, "tools", "tools must be a list");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        if (!tool_check(tool, failure))
            return fail_wrap(failure, "tools[%zu]", i);
        if (json_object_get(set->defined, name_of(tool)))
            return fail_field(failure, "tools",
                              "tools[%zu]: an earlier tool is named \"%.60s\" too. Rename one", i,
                              name_of(tool));
        tool_define(set, tool);
        if (json_is_true(json_object_get(tool, "defer_loading")))
            json_object_set(set->hidden, name_of(tool), json_true());
    }
    return true;
}

void tool_set_load(struct tool_set *set, const char *name)
{
    json_object_del(set->hidden, name);
}

static bool reference_check(const json_t *change, struct failure *failure)
{
    const char *type = json_c_string(json_object_get(change, "type"));
    if (type && !text_is(json_object_get(change, "type"), "tool_reference"))
        return fail(failure, TROUPE_UNSUPPORTED,
                    "a tool of type \"%.60s\" is not supported here. Give a tool_reference", type);
    return (type && name_of(change)) ||
           fail_field(failure, "messages",
                      "tool must be like {\"type\": \"tool_reference\", \"name\": ...}");
}

bool tool_set_add(struct tool_set *set, json_t *change, struct failure *failure)
{
    bool is_definition = text_is(json_object_get(change, "type"), "tool_definition");
    json_t *tool = is_definition ? json_object_get(change, "definition") : change;
    if (!(is_definition ? tool_check(tool, failure) : reference_check(tool, failure)))
        return false;
    if (is_definition)
        tool_define(set, tool);
    tool_set_load(set, name_of(tool));
    return json_object_get(set->defined, name_of(tool)) ||
           fail_field(failure, "messages", "no tool is named \"%.60s\". Define it in tools",
                      name_of(tool));
}

bool tool_set_remove(struct tool_set *set, json_t *change, struct failure *failure)
{
    if (!reference_check(change, failure))
        return false;
    json_object_set(set->hidden, name_of(change), json_true());
    return true;
}

json_t *tool_set_list(const struct tool_set *set)
{
    json_t *list = alloc_check(json_array());
    const char *name;
    json_t *tool;
    json_object_foreach(set->defined, name, tool)
    {
        if (!json_object_get(set->hidden, name))
            json_array_append(list, tool);
    }
    return list;
}

/* NULL if the choice is not valid. */
static json_t *chat_choice_make(const json_t *choice)
{
    const json_t *type = json_object_get(choice, "type");
    if (!json_member(choice, "name"))
        return text_is(type, "auto")   ? alloc_check(json_string("auto"))
               : text_is(type, "any")  ? alloc_check(json_string("required"))
               : text_is(type, "none") ? alloc_check(json_string("none"))
                                       : NULL;
    if (!text_is(type, "tool") || !name_of(choice))
        return NULL;
    return chat_tool_choice_new(name_of(choice));
}

bool tool_choice_translate(struct tool_set *set, json_t *choice, json_t *chat,
                           struct failure *failure)
{
    const json_t *is_single = json_member(choice, "disable_parallel_tool_use");
    if (!keys_check(choice, KEYS("type", "name", "disable_parallel_tool_use"), "tool_choice",
                    "tool_choice", failure))
        return false;
    if (is_single && !json_is_boolean(is_single))
        return fail_field(failure, "tool_choice",
                          "tool_choice.disable_parallel_tool_use must be true or false");
    json_t *translated = chat_choice_make(choice);
    if (!translated)
        return fail_field(failure, "tool_choice",
                          "tool_choice must be an object whose type is \"auto\", \"any\" or "
                          "\"none\", or {\"type\": \"tool\", \"name\": ...}");
    json_object_set_new(chat, "tool_choice", translated);
    json_object_set(chat, "parallel_tool_calls", json_boolean(!json_is_true(is_single)));
    if (name_of(choice))
        tool_set_load(set, name_of(choice));
    return true;
}

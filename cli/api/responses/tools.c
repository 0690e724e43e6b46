/* Accepts functions, alone or in namespaces, and refuses every other type of tool by name.
 * `namespaced` holds pairs of strings: the model's name for a function, and its namespace. */
#include "cli/api/responses/tools.h"

#include <string.h>

#include "cli/api/fields.h"
#include "cli/api/translation.h"

#define SEPARATOR "__"
#define fail_tool(failure, ...) fail_field(failure, "tools", __VA_ARGS__)

enum {
    MAX_NAMESPACE_BYTES = 128, /* it is copied into the name of each of its functions */
};

struct tool_list {
    json_t *functions; /* in a chat's form */
    json_t *names;     /* whether each name so far is in a namespace */
    struct buffer *namespaced;
};

static const char *name_read(const json_t *object, const char *key)
{
    const char *name = json_c_string(json_member(object, key));
    return name && *name ? name : NULL;
}

static char *name_join(const char *space, const char *name)
{
    return space ? alloc_format("%s" SEPARATOR "%s", space, name) : alloc_format("%s", name);
}

char *tool_name_of(const json_t *object)
{
    const char *name = name_read(object, "name");
    return name ? name_join(name_read(object, "namespace"), name) : NULL;
}

json_t *tool_name_split(const struct buffer *namespaced, const char *name)
{
    for (size_t at = 0; at < namespaced->size;) {
        const char *joined = namespaced->bytes + at;
        const char *space = joined + strlen(joined) + 1;
        if (strcmp(joined, name) == 0)
            return alloc_check(json_pack(
                "{ss ss}", "name", name + strlen(space) + strlen(SEPARATOR), "namespace", space));
        at = (size_t)(space - namespaced->bytes) + strlen(space) + 1;
    }
    return alloc_check(json_pack("{so}", "name", json_string_lossy(name, strlen(name))));
}

static bool function_check(json_t *tool, struct failure *failure)
{
    const json_t *description = json_member(tool, "description");
    const json_t *parameters = json_member(tool, "parameters");
    const json_t *strict = json_member(tool, "strict");
    if (!name_read(tool, "name"))
        return fail_tool(failure, "a function needs a name, beside its type");
    if ((description && !json_is_string(description)) ||
        (parameters && !json_is_object(parameters)) || (strict && !json_is_boolean(strict)))
        return fail_tool(failure, "description must be a string, parameters an object, and strict "
                                  "true or false");
    return keys_check(tool,
                      KEYS("type", "name", "description", "parameters", "strict", "output_schema",
                           "defer_loading", "allowed_callers", "async"),
                      "tools", "the function", failure) &&
           tool_callers_check(tool, failure);
}

static bool function_read(struct tool_list *state, json_t *tool, const char *space,
                          struct failure *failure)
{
    const char *type = name_read(tool, "type");
    if (!type)
        return fail_tool(failure, "a tool must be an object whose type is a string");
    if (strcmp(type, "function") != 0)
        return fail_tool(failure,
                         "\"%.60s\" is not supported: this server runs no tools, and the model can "
                         "call only those of type \"function\". Leave it out",
                         type);
    if (!function_check(tool, failure))
        return false;
    SCOPED char *name = name_join(space, name_read(tool, "name"));
    const json_t *namesake = json_object_get(state->names, name);
    if (namesake && (space || json_is_true(namesake)))
        return fail_tool(failure, "two tools would have the name \"%.80s\". Rename one", name);
    json_object_set_new(state->names, name, json_boolean(space));
    if (space)
        buffer_format(state->namespaced, "%s%c%s%c", name, '\0', space, '\0');
    json_array_append_new(state->functions, chat_tool_new(name, json_member(tool, "description"),
                                                          json_member(tool, "parameters"),
                                                          json_member(tool, "strict")));
    return true;
}

static bool namespace_read(struct tool_list *state, json_t *tool, struct failure *failure)
{
    const char *space = name_read(tool, "name");
    const json_t *functions = json_member(tool, "tools");
    if (!space || strlen(space) > MAX_NAMESPACE_BYTES || !json_is_array(functions))
        return fail_tool(failure, "a namespace needs a name of up to %d bytes, and a list as tools",
                         MAX_NAMESPACE_BYTES);
    if (!json_is_string(json_member(tool, "description")))
        json_object_set_new(tool, "description", json_string(""));
    for (size_t i = 0; i < json_array_size(functions); i++) {
        if (!function_read(state, json_array_get(functions, i), space, failure))
            return fail_wrap(failure, "tools[%zu]", i);
    }
    return true;
}

/* Such a search reads only the server's own copy of the web, so here it could find nothing. The
 * Codex CLI offers it by default. */
static bool is_offline_search(const json_t *tool)
{
    return text_is(json_member(tool, "type"), "web_search") &&
           json_is_false(json_member(tool, "external_web_access"));
}

static bool list_read(struct tool_list *state, json_t *shown, const json_t *tools,
                      struct failure *failure)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        if (is_offline_search(tool))
            continue;
        if (text_is(json_member(tool, "type"), "namespace")
                ? !namespace_read(state, tool, failure)
                : !function_read(state, tool, NULL, failure))
            return fail_wrap(failure, "tools[%zu]", i);
        json_array_append(shown, tool);
    }
    return true;
}

/* NULL on failure. */
static json_t *chosen_function(const json_t *choice, struct failure *failure)
{
    const char *type = name_read(choice, "type");
    SCOPED char *name = tool_name_of(choice);
    if (type && strcmp(type, "function") != 0)
        failure_format(failure, TROUPE_INVALID, "tool_choice",
                       "tool_choice names \"%.60s\", but only functions are supported", type);
    else if (!type || !name)
        failure_format(failure, TROUPE_INVALID, "tool_choice",
                       "tool_choice names a function as {\"type\": \"function\", \"name\": ...}");
    else
        return chat_tool_choice_new(name);
    return NULL;
}

static bool allowed_read(json_t *chat, const json_t *choice, struct failure *failure)
{
    const json_t *tools = json_member(choice, "tools");
    json_t *mode = json_member(choice, "mode");
    if (!json_is_array(tools) || !(text_is(mode, "auto") || text_is(mode, "required")))
        return fail_field(failure, "tool_choice",
                          "tool_choice must hold a list of \"tools\", and a \"mode\" that is "
                          "\"auto\" or \"required\"");
    json_t *functions = alloc_check(json_array());
    json_object_set_new(chat, "tool_choice",
                        alloc_check(json_pack("{ss s{sO so}}", "type", "allowed_tools",
                                              "allowed_tools", "mode", mode, "tools", functions)));
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *function = chosen_function(json_array_get(tools, i), failure);
        if (!function)
            return false;
        json_array_append_new(functions, function);
    }
    return true;
}

static bool choice_read(json_t *chat, json_t *choice, struct failure *failure)
{
    if (text_is(json_member(choice, "type"), "allowed_tools"))
        return allowed_read(chat, choice, failure);
    bool is_mode =
        text_is(choice, "auto") || text_is(choice, "none") || text_is(choice, "required");
    if (!is_mode && !json_is_object(choice))
        return fail_field(failure, "tool_choice",
                          "tool_choice must be \"auto\", \"none\", \"required\" or an object");
    json_t *translated = is_mode ? json_incref(choice) : chosen_function(choice, failure);
    return translated && json_object_set_new(chat, "tool_choice", translated) == 0;
}

bool tools_translate(json_t *chat, struct buffer *namespaced, json_t *body, struct failure *failure)
{
    struct tool_list state = {alloc_check(json_array()), alloc_check(json_object()), namespaced};
    json_t *shown = alloc_check(json_array());
    bool is_read = list_read(&state, shown, json_member(body, "tools"), failure);
    json_object_set_new(body, "tools", shown);
    json_object_set_new(chat, "tools", state.functions);
    json_decref(state.names);
    json_t *choice = json_member(body, "tool_choice");
    return is_read && (!choice || choice_read(chat, choice, failure));
}

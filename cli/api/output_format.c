/* Reads OpenAI's fields, and both of vLLM's spellings. The library validates the schemas.
 * Always: a key is applied, or cannot change the output's format, or is refused by name. */
#include "cli/api/output_format.h"

#include <string.h>

#include "cli/base/alloc.h"

/* Some clients choose a tool by repeating its whole definition. */
static bool is_listed_tool(const struct api_request *parsed, const json_t *choice)
{
    const json_t *tools = json_object_get(parsed->body, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        if (json_equal(json_array_get(tools, i), choice))
            return true;
    }
    return false;
}

static bool allowed_tools_read(struct api_request *parsed, const char *name, json_t *choice,
                               struct failure *failure)
{
    troupe_request *request = &parsed->request;
    json_t *allowed = json_object_get(choice, "allowed_tools");
    const json_t *tools = json_object_get(allowed, "tools");
    const json_t *mode = json_object_get(allowed, "mode");
    if (!json_is_array(tools) || !(text_is(mode, "auto") || text_is(mode, "required")))
        return fail_field(failure, name,
                          "tool_choice.allowed_tools must hold a list of \"tools\", and a \"mode\" "
                          "that is \"auto\" or \"required\"");
    size_t count = request->allowed_tool_count = json_array_size(tools);
    request->allowed_tools = parsed->allowed_tools = alloc_zeroed(count, sizeof(const char *));
    for (size_t i = 0; i < count; i++) {
        const json_t *function = json_object_get(json_array_get(tools, i), "function");
        parsed->allowed_tools[i] = json_c_string(json_object_get(function, "name"));
        if (!parsed->allowed_tools[i])
            return fail_field(failure, name,
                              "tool_choice.allowed_tools.tools[%zu] must be {\"type\": "
                              "\"function\", \"function\": {\"name\": ...}}",
                              i);
    }
    if (text_is(mode, "required") && count == 0)
        return fail_field(failure, name, "tool_choice requires a call, and allows no tool");
    request->tool_choice = text_is(mode, "required") ? TROUPE_TOOLS_REQUIRED
                           : count                   ? TROUPE_TOOLS_AUTO
                                                     : TROUPE_TOOLS_NONE;
    return keys_check(choice, KEYS("type", "allowed_tools"), name, name, failure) &&
           keys_check(allowed, KEYS("mode", "tools"), name, "tool_choice.allowed_tools", failure);
}

bool field_read_tool_choice(struct api_request *parsed, const char *name, json_t *value,
                            struct failure *failure)
{
    troupe_request *request = &parsed->request;
    json_t *function = json_object_get(value, "function");
    if (text_is(json_object_get(value, "type"), "allowed_tools"))
        return allowed_tools_read(parsed, name, value, failure);
    if (text_is(json_object_get(value, "type"), "function"))
        request->tool_name = json_c_string(json_object_get(function, "name"));
    if (request->tool_name)
        return is_listed_tool(parsed, value) ||
               (keys_check(value, KEYS("type", "function"), name, name, failure) &&
                keys_check(function, KEYS("name"), name, "tool_choice.function", failure));
    if (text_is(value, "none"))
        request->tool_choice = TROUPE_TOOLS_NONE;
    if (text_is(value, "required"))
        request->tool_choice = TROUPE_TOOLS_REQUIRED;
    return request->tool_choice || text_is(value, "auto") ||
           fail_field(
               failure, name,
               "tool_choice must be \"auto\", \"none\", \"required\", {\"type\": \"function\", "
               "\"function\": {\"name\": ...}} or {\"type\": \"allowed_tools\", ...}");
}

/* Only one field may ask for a form. */
static bool form_claim(struct api_request *parsed, const char *name, struct failure *failure)
{
    const char *earlier = parsed->origins.form;
    parsed->origins.form = name;
    return !earlier ||
           fail_field(failure, name,
                      "%s asks for a form of output, and so does another field. Give one", name);
}

static bool schema_set(struct api_request *parsed, const char *name, const char *text,
                       struct failure *failure)
{
    if (!form_claim(parsed, name, failure))
        return false;
    parsed->request.json_schema = parsed->json_schema = alloc_format("%s", text);
    return true;
}

bool field_read_schema(struct api_request *parsed, const char *name, json_t *value,
                       struct failure *failure)
{
    SCOPED char *text = json_is_object(value) ? alloc_check(json_dumps(value, JSON_COMPACT)) : NULL;
    if (!text && !json_c_string(value))
        return fail_field(failure, name, "%s must hold a JSON schema, which is an object", name);
    return schema_set(parsed, name, text ? text : json_c_string(value), failure);
}

bool field_read_one_of(struct api_request *parsed, const char *name, json_t *value,
                       struct failure *failure)
{
    if (!form_claim(parsed, name, failure))
        return false;
    size_t count = parsed->request.one_of_count = json_array_size(value);
    parsed->request.one_of = parsed->one_of = alloc_zeroed(count, sizeof *parsed->one_of);
    bool is_valid = count > 0;
    for (size_t i = 0; is_valid && i < count; i++) {
        parsed->one_of[i] = json_c_string(json_array_get(value, i));
        is_valid = parsed->one_of[i];
    }
    return is_valid || fail_field(failure, name, "the choices must be a list of strings");
}

bool field_read_regex(struct api_request *parsed, const char *name, json_t *value,
                      struct failure *failure)
{
    if (!form_claim(parsed, name, failure))
        return false;
    parsed->request.regex = json_c_string(value);
    return parsed->request.regex ||
           fail_field(failure, name, "the regex must be a string without NUL");
}

static bool any_object_set(struct api_request *parsed, const char *name, struct failure *failure)
{
    return schema_set(parsed, name, "{\"type\": \"object\"}", failure);
}

/* Some clients give a schema beside the type, or OpenAI's wrapping under the type json_object. */
static bool json_format_read(struct api_request *parsed, const char *name, json_t *format,
                             struct failure *failure)
{
    json_t *wrapper = json_member(format, "json_schema");
    json_t *inner = json_member(wrapper, "schema");
    json_t *outer = json_member(format, "schema");
    if (wrapper && !inner)
        return fail_field(failure, name, "response_format.json_schema must hold a \"schema\"");
    if (!keys_check(format, KEYS("type", "json_schema", "schema", "name", "description", "strict"),
                    name, name, failure) ||
        !keys_check(wrapper, KEYS("schema", "name", "description", "strict"), name,
                    "response_format.json_schema", failure))
        return false;
    if (inner && outer && !json_equal(inner, outer))
        return fail_field(failure, name, "response_format holds two schemas that differ. Give one");
    if (!inner && !outer && text_is(json_object_get(format, "type"), "json_object"))
        return any_object_set(parsed, name, failure);
    return field_read_schema(parsed, name, inner ? inner : outer, failure);
}

bool field_read_response_format(struct api_request *parsed, const char *name, json_t *value,
                                struct failure *failure)
{
    const json_t *type = json_object_get(value, "type");
    if (text_is(type, "json_object") || text_is(type, "json_schema"))
        return json_format_read(parsed, name, value, failure);
    if (text_is(type, "text"))
        return keys_check(value, KEYS("type"), name, "a response_format of type \"text\"", failure);
    return fail_field(
        failure, name,
        "response_format's type must be \"text\", \"json_object\" or \"json_schema\"");
}

bool field_read_structured_outputs(struct api_request *parsed, const char *name, json_t *value,
                                   struct failure *failure)
{
    const char *key;
    json_t *option;
    void *next;
    json_object_foreach_safe(value, next, key, option)
    {
        if (json_is_false(option)) /* vLLM's default for each of its flags */
            json_object_del(value, key);
    }
    json_t *schema = json_member(value, "json");
    json_t *choices = json_member(value, "choice");
    json_t *regex = json_member(value, "regex");
    json_t *any_object = json_member(value, "json_object");
    if (!keys_check(value, KEYS("json", "choice", "regex", "json_object"), name, name, failure))
        return false;
    if (!!schema + !!choices + !!regex + !!any_object != 1 ||
        (any_object && !json_is_true(any_object)))
        return fail_field(
            failure, name,
            "structured_outputs must hold one of json, choice, regex and json_object: true");
    return schema    ? field_read_schema(parsed, name, schema, failure)
           : choices ? field_read_one_of(parsed, name, choices, failure)
           : regex   ? field_read_regex(parsed, name, regex, failure)
                     : any_object_set(parsed, name, failure);
}

/* OpenAI's fields, and both of vLLM's spellings. The library judges the schemas themselves. */
#include "cli/openai/form_fields.h"

#include <string.h>

#include "cli/base/heap.h"

static bool text_is(const json_t *value, const char *text)
{
    return json_c_string(value) && strcmp(json_c_string(value), text) == 0;
}

bool field_read_tool_choice(struct openai_request *parsed, const char *name, json_t *value,
                            struct failure *failure)
{
    troupe_request *request = &parsed->request;
    if (text_is(json_object_get(value, "type"), "function"))
        request->tool_name =
            json_c_string(json_object_get(json_object_get(value, "function"), "name"));
    if (text_is(value, "none"))
        request->tool_choice = TROUPE_TOOLS_NONE;
    if (text_is(value, "required"))
        request->tool_choice = TROUPE_TOOLS_REQUIRED;
    return request->tool_name || request->tool_choice || text_is(value, "auto") ||
           fail_field(failure, name,
                      "tool_choice must be \"auto\", \"none\", \"required\" or {\"type\": "
                      "\"function\", \"function\": {\"name\": ...}}");
}

static bool form_is_free(const struct openai_request *parsed, const char *name,
                         struct failure *failure)
{
    return (!parsed->json_schema && !parsed->one_of) ||
           fail_field(failure, name,
                      "%s asks for a form of output, and so does another field. Give one", name);
}

static bool schema_set(struct openai_request *parsed, const char *name, const char *text,
                       struct failure *failure)
{
    if (!form_is_free(parsed, name, failure))
        return false;
    parsed->request.json_schema = parsed->json_schema = heap_format("%s", text);
    return true;
}

bool field_read_schema(struct openai_request *parsed, const char *name, json_t *value,
                       struct failure *failure)
{
    SCOPED char *text = json_is_object(value) ? heap_check(json_dumps(value, JSON_COMPACT)) : NULL;
    if (!text && !json_c_string(value))
        return fail_field(failure, name, "%s must hold a JSON schema, which is an object", name);
    return schema_set(parsed, name, text ? text : json_c_string(value), failure);
}

bool field_read_one_of(struct openai_request *parsed, const char *name, json_t *value,
                       struct failure *failure)
{
    if (!form_is_free(parsed, name, failure))
        return false;
    size_t count = parsed->request.one_of_count = json_array_size(value);
    parsed->request.one_of = parsed->one_of = heap_zeroed(count, sizeof *parsed->one_of);
    bool is_sound = count > 0;
    for (size_t i = 0; is_sound && i < count; i++) {
        parsed->one_of[i] = json_c_string(json_array_get(value, i));
        is_sound = parsed->one_of[i];
    }
    return is_sound || fail_field(failure, name, "the choices must be a list of strings");
}

static bool any_object_set(struct openai_request *parsed, const char *name, struct failure *failure)
{
    return schema_set(parsed, name, "{\"type\": \"object\"}", failure);
}

bool field_read_response_format(struct openai_request *parsed, const char *name, json_t *value,
                                struct failure *failure)
{
    const json_t *type = json_object_get(value, "type");
    if (text_is(type, "json_object"))
        return any_object_set(parsed, name, failure);
    if (text_is(type, "json_schema"))
        return field_read_schema(parsed, name,
                                 json_object_get(json_object_get(value, "json_schema"), "schema"),
                                 failure);
    return text_is(type, "text") ||
           fail_field(
               failure, name,
               "response_format's type must be \"text\", \"json_object\" or \"json_schema\"");
}

bool field_read_structured_outputs(struct openai_request *parsed, const char *name, json_t *value,
                                   struct failure *failure)
{
    void *only = json_object_size(value) == 1 ? json_object_iter(value) : NULL;
    const char *key = only ? json_object_iter_key(only) : "";
    if (strcmp(key, "json") == 0)
        return field_read_schema(parsed, name, json_object_iter_value(only), failure);
    if (strcmp(key, "choice") == 0)
        return field_read_one_of(parsed, name, json_object_iter_value(only), failure);
    if (strcmp(key, "json_object") == 0 && json_is_true(json_object_iter_value(only)))
        return any_object_set(parsed, name, failure);
    return fail_field(
        failure, name,
        "structured_outputs must hold one of json, json_object and choice, and not \"%.40s\"", key);
}

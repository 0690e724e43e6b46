/* Gives a template the variables that transformers gives it, and runs it. */
#include "text/template/chat_parts.h"
#include "text/template/interpreter/interpreter.h"
#include "text/template/model_templates.h"
#include "text/template/values/json_value.h"

struct render_job {
    const struct chat_template *template;
    const struct statement *body;
    const struct chat *chat;
    struct buffer *omitted; /* or NULL */
    struct str result;
};

static const char *const standard_roles[CHAT_ROLE_COUNT] = {
    [CHAT_ROLE_SYSTEM] = "system",       [CHAT_ROLE_USER] = "user",
    [CHAT_ROLE_ASSISTANT] = "assistant", [CHAT_ROLE_TOOL] = "tool",
    [CHAT_ROLE_DEVELOPER] = "developer", [CHAT_ROLE_IPYTHON] = "ipython",
    [CHAT_ROLE_FUNCTION] = "function",
};

/* NULL unless `message` is a dict with a string under this key. */
static struct value *string_find(struct sandbox *box, struct value message, const char *key)
{
    struct value *member = message.kind == VALUE_DICT
                               ? dict_find(box, message.dict, value_string(box, str_of(key)))
                               : NULL;
    return member && member->kind == VALUE_STRING ? member : NULL;
}

static struct value text_wrap(struct sandbox *box, struct value text)
{
    struct value part = value_dict(box, VALUE_DICT, 2);
    struct value text_word = value_string(box, str_of("text"));
    dict_set(box, part.dict, value_string(box, str_of("type")), text_word);
    dict_set(box, part.dict, text_word, text);
    struct value parts = value_list(box, VALUE_LIST, 1);
    list_add(parts, part);
    return parts;
}

/* A standard role only selects one of the template's markers, and cannot spell anything else, so it
 * counts as the template's text. */
static void message_prepare(struct sandbox *box, const struct chat_template *template,
                            struct value message)
{
    struct value *role = string_find(box, message, "role");
    for (int r = 0; role && r < CHAT_ROLE_COUNT; r++) {
        if (!str_is(role->string->str, standard_roles[r]))
            continue;
        *role = value_string(box, str_of(standard_roles[r]));
        struct value *content =
            template->wraps_content[r] ? string_find(box, message, "content") : NULL;
        if (content)
            *content = text_wrap(box, *content);
    }
}

static void variable_set(struct sandbox *box, struct scope *scope, const char *name,
                         struct value value)
{
    dict_set(box, scope->variables, value_string(box, str_of(name)), value);
}

/* Inner scopes win: the caller's variables override the defaults, which override the special
 * tokens. */
static void render_work(struct sandbox *box, void *argument)
{
    struct render_job *job = argument;
    const struct chat *chat = job->chat;
    struct scope tokens = {job->template->special_tokens, NULL};
    struct scope *scope = scope_new(box, &tokens);
    variable_set(box, scope, "add_generation_prompt", value_boolean(true));
    variable_set(box, scope, "documents", value_none());
    if (chat->variables) {
        scope = scope_new(box, scope);
        scope->variables = json_value_import(box, chat->variables, "template_kwargs_json").dict;
    }

    scope = scope_new(box, scope);
    struct value messages = json_value_import(box, chat->messages, "messages");
    struct value tools =
        chat->tools ? json_value_import(box, chat->tools, "tools_json") : value_none();
    struct chat_parts parts = chat_parts_mark(box, messages, tools);
    for (size_t i = 0; i < messages.list->count; i++)
        message_prepare(box, job->template, messages.list->items[i]);
    variable_set(box, scope, "messages", messages);
    variable_set(box, scope, "tools", tools);
    job->result = interpret_body(box, scope, job->body).string->str;
    sandbox_limit_check(box, job->result.size, 1);
    if (job->omitted)
        chat_parts_list_omitted(box, parts, job->result, job->omitted);
}

bool chat_template_check_variables(const json_t *variables, struct error *error)
{
    if (variables && !json_is_object(variables))
        return error_invalid(error, "template_kwargs_json", "template variables must be an object");
    if (json_object_get(variables, "messages") || json_object_get(variables, "tools"))
        return error_invalid(error, "template_kwargs_json",
                             "messages and tools cannot be set as template variables. Use the "
                             "request's own fields");
    return true;
}

static bool chat_check(const struct chat *chat, struct error *error)
{
    if (json_array_size(chat->messages) == 0)
        return error_invalid(error, "messages", "a chat needs at least one message");
    return chat_template_check_variables(chat->variables, error);
}

static bool body_choose(struct render_job *job, struct error *error)
{
    const struct parsed_template *uses = job->template->uses;
    bool for_tools = job->chat->tools && uses[TEMPLATE_TOOL_USE].present;
    const struct parsed_template *chosen = &uses[for_tools ? TEMPLATE_TOOL_USE : TEMPLATE_DEFAULT];
    if (!chosen->present)
        return error_set(error, TROUPE_TEMPLATE,
                         "none of the model's chat templates is named 'default'. Save the one to "
                         "use as chat_template.jinja");
    if (chosen->failure) {
        *error = *chosen->failure;
        return false;
    }
    job->body = chosen->body;
    return true;
}

static bool result_append(struct marked_text *out, struct str result, struct error *error)
{
    size_t size = out->text.size;
    char *marks = buffer_append(&out->text, result.bytes, result.size)
                      ? buffer_extend(&out->from_caller, result.size)
                      : NULL;
    if (!marks) {
        buffer_truncate(&out->text, size);
        return error_no_memory(error);
    }
    for (size_t at = 0, run_size; at < result.size; at += run_size) {
        run_size = str_run_size(str_from(result, at));
        memset(marks + at, str_mark(result, at) != MARK_TEMPLATE, run_size);
    }
    return true;
}

bool chat_template_trace(const struct chat_template *template, const struct chat *chat,
                         struct render_limit *limit, struct marked_text *out,
                         struct buffer *omitted, struct error *error)
{
    struct render_job job = {.template = template, .chat = chat, .omitted = omitted};
    if (!chat_check(chat, error) || !body_choose(&job, error))
        return false;
    struct arena arena = {.allocator = &template->allocator};
    struct sandbox box = {.arena = &arena, .error = error, .now = chat->now, .limit = limit};
    bool rendered = sandbox_run(&box, render_work, &job) && result_append(out, job.result, error);
    arena_free(&arena);
    return rendered;
}

bool chat_template_render(const struct chat_template *template, const struct chat *chat,
                          struct marked_text *out, struct error *error)
{
    return chat_template_trace(template, chat, NULL, out, NULL, error);
}

/* Templates have several names for the switch that turns thinking on and off. A template gets only
 * those that change a sample's prompt, as it may use another of the names for something else. */
#include "text/chat/chat_variables.h"

#include "runtime/integer.h"
#include "text/chat/request_text.h"

#define EFFORT "reasoning_effort"

/* Each is a JSON object of one variable. */
static const struct {
    const char *on;
    const char *off;
} switches[] = {
    {"{\"enable_thinking\": true}", "{\"enable_thinking\": false}"},
    {"{\"thinking\": true}", "{\"thinking\": false}"},         /* DeepSeek, Granite, Kimi */
    {"{\"reasoning\": true}", "{\"reasoning\": false}"},       /* Cohere */
    {"{\"thinking_budget\": -1}", "{\"thinking_budget\": 0}"}, /* Seed-OSS */
};

struct sample {
    json_t *variables;
    struct marked_text prompt; /* empty if the template refuses the variables */
};

/* False only if memory ran out. */
static bool sample_render(struct sample *sample, const struct chat_template *template,
                          const char *variables_json, struct error *error)
{
    json_t *messages = json_pack("[{ss ss}]", "role", "user", "content", "Hello");
    bool is_made = (messages || error_no_memory(error)) &&
                   request_json_read(&sample->variables, variables_json, EFFORT, error);
    struct chat chat = {.messages = messages, .variables = sample->variables};
    is_made = is_made && (chat_template_render(template, &chat, &sample->prompt, error) ||
                          error->status != TROUPE_NO_MEMORY);
    json_decref(messages);
    return is_made;
}

static void sample_free(struct sample *sample)
{
    json_decref(sample->variables);
    marked_text_free(&sample->prompt);
}

static bool switch_try(struct chat_variables *variables, const struct chat_template *template,
                       size_t index, const troupe_allocator *allocator, struct error *error)
{
    struct sample on = {.prompt = marked_text_empty(allocator)};
    struct sample off = on;
    bool is_tried = sample_render(&on, template, switches[index].on, error) &&
                    sample_render(&off, template, switches[index].off, error);
    if (is_tried && on.prompt.text.size && off.prompt.text.size &&
        strcmp(on.prompt.text.bytes, off.prompt.text.bytes) != 0)
        is_tried = (json_object_update(variables->thinking_on, on.variables) == 0 &&
                    json_object_update(variables->thinking_off, off.variables) == 0) ||
                   error_no_memory(error);
    sample_free(&on);
    sample_free(&off);
    return is_tried;
}

/* A template that refuses "none" is not given it. gpt-oss was trained on no effort below "low". */
static bool lowest_effort_find(struct chat_variables *variables,
                               const struct chat_template *template,
                               const troupe_allocator *allocator, struct error *error)
{
    bool has_channels = chat_template_mentions(template, "<|channel|>analysis");
    const char *lowest = has_channels ? "{\"" EFFORT "\": \"low\"}" : "{\"" EFFORT "\": \"none\"}";
    struct sample sample = {.prompt = marked_text_empty(allocator)};
    bool is_found = sample_render(&sample, template, lowest, error) &&
                    (sample.prompt.text.size == 0 ||
                     json_object_update(variables->thinking_off, sample.variables) == 0 ||
                     error_no_memory(error));
    sample_free(&sample);
    return is_found;
}

bool chat_variables_load(struct chat_variables *variables, const struct chat_template *template,
                         const char *defaults_json, const troupe_allocator *allocator,
                         struct error *error)
{
    *variables =
        (struct chat_variables){.thinking_on = json_object(), .thinking_off = json_object()};
    if (!variables->thinking_on || !variables->thinking_off)
        return error_no_memory(error);
    if (!request_json_read(&variables->defaults, defaults_json ? defaults_json : "{}",
                           "template_kwargs_json", error) ||
        !chat_template_check_variables(variables->defaults, error))
        return false;
    for (size_t i = 0; template && i < COUNT_OF(switches); i++) {
        if (!switch_try(variables, template, i, allocator, error))
            return false;
    }
    return !template || lowest_effort_find(variables, template, allocator, error);
}

void chat_variables_free(struct chat_variables *variables)
{
    json_decref(variables->defaults);
    json_decref(variables->thinking_on);
    json_decref(variables->thinking_off);
}

static bool effort_add(json_t *merged, const struct chat_variables *variables,
                       const troupe_request *request)
{
    if (request_forbids_thinking(request)) {
        json_object_del(merged, EFFORT);
        return json_object_update(merged, variables->thinking_off) == 0;
    }
    return json_object_update(merged, variables->thinking_on) == 0 &&
           json_object_set_new(merged, EFFORT, json_string(request->reasoning_effort)) == 0;
}

bool chat_variables_apply(const struct chat_variables *variables, const troupe_request *request,
                          struct conversation *conversation, struct error *error)
{
    json_t *own = conversation->variables;
    json_t *merged = conversation->variables = json_object();
    bool opens_turn = !request->no_generation_prompt && !request->continue_final_message;
    bool is_merged =
        json_object_update(merged, variables->defaults) == 0 &&
        (!request->reasoning_effort || effort_add(merged, variables, request)) &&
        (!own || json_object_update(merged, own) == 0) &&
        (opens_turn || json_object_set_new(merged, "add_generation_prompt", json_false()) == 0);
    json_decref(own);
    return is_merged || error_no_memory(error);
}

bool chat_variables_keep_thinking_off(const struct chat_variables *variables,
                                      const struct conversation *conversation)
{
    const char *key;
    json_t *value;
    json_object_foreach(variables->thinking_off, key, value)
    {
        if (!json_equal(value, json_object_get(conversation->variables, key)))
            return false;
    }
    return true;
}

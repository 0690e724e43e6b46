/* The template's output says which parts of the chat it lacks. Two kinds of omission are meant:
 * text beside a call, for which some formats have no place, and text that the template takes out
 * for what it says, such as a block of reasoning or a switch like /no_think. */
#include "text/conversation_render.h"

#define REMEDY "or give another template with --chat-template"

struct omissions {
    struct chat_part *parts;
    size_t count;
};

static struct omissions omissions_of(const struct buffer *omitted)
{
    return (struct omissions){(struct chat_part *)omitted->bytes,
                              omitted->size / sizeof(struct chat_part)};
}

static bool part_refuse(const struct conversation *conversation, struct chat_part part,
                        struct error *error)
{
    if (part.kind == PART_TOOL) {
        error_format(error, TROUPE_UNSUPPORTED, "tools_json",
                     "the chat template does not show tools[%u] to the model. Leave out the "
                     "tools, " REMEDY,
                     part.index);
        return false;
    }
    size_t index = part.index + conversation->joined_count;
    const char *role = json_string_value(json_array_get(conversation->sent_roles, index));
    if (part.kind == PART_CONTENT)
        return error_set(error, TROUPE_TEMPLATE,
                         "the chat template leaves out messages[%zu], whose role is \"%.40s\". "
                         "Move its text into a message that the template shows, " REMEDY,
                         index, role);
    const json_t *message = json_array_get(conversation->messages, part.index);
    return error_set(error, TROUPE_TEMPLATE,
                     "the chat template leaves out %s %s of messages[%zu], whose role is "
                     "\"%.40s\". Put the call into the message's content, " REMEDY,
                     part.kind == PART_CALL ? "a call in" : "a call's arguments in",
                     json_array_size(json_object_get(message, "tool_calls")) ? "the tool_calls"
                                                                             : "the function_call",
                     index, role);
}

static bool is_beside_calls(const struct conversation *conversation, struct chat_part part)
{
    const json_t *message = json_array_get(conversation->messages, part.index);
    return json_array_size(json_object_get(message, "tool_calls")) > 0;
}

static bool conversation_trace(const struct conversation *conversation,
                               const struct chat_template *template, struct render_limit *limit,
                               struct marked_text *out, struct buffer *omitted, struct error *error)
{
    struct chat chat = {conversation->messages, conversation->tools, conversation->variables,
                        time(NULL)};
    buffer_truncate(omitted, 0);
    return chat_template_trace(template, &chat, limit, out, omitted, error);
}

/* The first omission that is not text beside a call, or NULL. */
static const struct chat_part *omission_find(const struct conversation *conversation,
                                             const struct buffer *omitted)
{
    struct omissions omissions = omissions_of(omitted);
    for (size_t i = 0; i < omissions.count; i++) {
        const struct chat_part *part = &omissions.parts[i];
        if (part->kind != PART_CONTENT || !is_beside_calls(conversation, *part))
            return part;
    }
    return NULL;
}

static bool omitted_contents_replace(struct conversation *conversation,
                                     const struct buffer *omitted, struct error *error)
{
    struct omissions omissions = omissions_of(omitted);
    for (size_t i = 0; i < omissions.count; i++) {
        struct chat_part part = omissions.parts[i];
        if (part.kind == PART_CONTENT && !is_beside_calls(conversation, part) &&
            json_object_set_new(json_array_get(conversation->messages, part.index), "content",
                                json_string("text")) != 0)
            return error_no_memory(error);
    }
    return true;
}

/* A message was left out for what it says if plain text in its place is shown. */
static bool omissions_judge(struct conversation *conversation, const struct chat_template *template,
                            struct render_limit *limit, struct buffer *omitted, struct error *error)
{
    const struct chat_part *found = omission_find(conversation, omitted);
    if (!found)
        return true;
    struct chat_part first = *found;
    if (first.kind != PART_CONTENT)
        return part_refuse(conversation, first, error);
    if (!omitted_contents_replace(conversation, omitted, error))
        return false;
    struct marked_text unused = marked_text_empty(omitted->allocator);
    bool is_traced = conversation_trace(conversation, template, limit, &unused, omitted, error);
    marked_text_free(&unused);
    if (!is_traced)
        return error->status != TROUPE_NO_MEMORY && part_refuse(conversation, first, error);
    found = omission_find(conversation, omitted);
    return !found || part_refuse(conversation, *found, error);
}

bool conversation_render(struct conversation *conversation, const struct chat_template *template,
                         struct render_limit *limit, struct marked_text *out, struct error *error)
{
    struct buffer omitted = {.allocator = out->text.allocator};
    bool is_whole = conversation_trace(conversation, template, limit, out, &omitted, error) &&
                    omissions_judge(conversation, template, limit, &omitted, error);
    buffer_free(&omitted);
    return is_whole;
}

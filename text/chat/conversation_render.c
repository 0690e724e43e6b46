/* Traces which parts of the chat the output lacks. A template may drop a message's text because of
 * what it says, such as a block of reasoning or a switch like /no_think, and that is allowed. */
#include "text/chat/conversation_render.h"

#include "text/chat/call_text.h"

#define REMEDY "or give another template with --chat-template"

struct rendering {
    struct conversation *conversation;
    const struct fit_options *options;
    const struct chat_template *template;
    struct render_limit *limit;
    struct buffer omitted; /* the chat_parts that the last render left out */
};

struct omissions {
    struct chat_part *parts;
    size_t count;
};

static struct omissions omissions_of(const struct buffer *omitted)
{
    return (struct omissions){(struct chat_part *)omitted->bytes,
                              omitted->size / sizeof(struct chat_part)};
}

static bool part_refuse(const struct rendering *rendering, struct chat_part part,
                        struct error *error)
{
    const struct conversation *conversation = rendering->conversation;
    if (part.kind == PART_TOOL) {
        error_format(
            error, TROUPE_UNSUPPORTED, "tools_json",
            "the chat template does not show tools[%u] to the model. Leave out %s, " REMEDY,
            part.index, rendering->options->keeps_markup ? "keep_markup" : "the tools");
        return false;
    }
    size_t index = conversation_sent_index(conversation, part.index);
    const char *role = json_string_value(json_array_get(conversation->sent_roles, index));
    if (part.kind == PART_CONTENT)
        return error_set(error, TROUPE_TEMPLATE,
                         "the chat template leaves out %smessages[%zu], whose role is \"%.40s\". "
                         "Move its text into a message that the template shows, " REMEDY,
                         part.call_offset ? "the text beside the calls in " : "", index, role);
    return error_set(error, TROUPE_TEMPLATE,
                     "the chat template leaves out %s in messages[%zu], whose role is \"%.40s\". "
                     "Put the call into the message's content, " REMEDY,
                     part.kind == PART_CALL ? "a call" : "a call's arguments", index, role);
}

/* With keep_markup, the template alone decides what to write for a message with calls. */
static void texts_beside_calls_forget(struct buffer *omitted)
{
    struct omissions omissions = omissions_of(omitted);
    size_t left_count = 0;
    for (size_t i = 0; i < omissions.count; i++) {
        if (omissions.parts[i].call_offset == 0)
            omissions.parts[left_count++] = omissions.parts[i];
    }
    buffer_truncate(omitted, left_count * sizeof *omissions.parts);
}

static bool rendering_trace(struct rendering *rendering, struct marked_text *out,
                            struct error *error)
{
    const struct conversation *conversation = rendering->conversation;
    struct chat chat = {conversation->messages, conversation->tools, conversation->variables,
                        time(NULL)};
    struct buffer *omitted = &rendering->omitted;
    buffer_truncate(omitted, 0);
    if (!chat_template_trace(rendering->template, &chat, rendering->limit, out, omitted, error))
        return false;
    if (!rendering->options->keeps_markup)
        return call_text_restore(chat.messages, rendering->options->format, out, omitted, error);
    texts_beside_calls_forget(omitted);
    return true;
}

static bool omitted_contents_replace(const struct rendering *rendering, struct error *error)
{
    struct omissions omissions = omissions_of(&rendering->omitted);
    for (size_t i = 0; i < omissions.count; i++) {
        struct chat_part part = omissions.parts[i];
        if (part.kind == PART_CONTENT &&
            json_object_set_new(json_array_get(rendering->conversation->messages, part.index),
                                "content", json_string("text")) != 0)
            return error_no_memory(error);
    }
    return true;
}

/* Renders again with plain text in place of each omitted message. If that is shown, the message was
 * dropped for what it says, which is allowed. */
static bool omissions_check(struct rendering *rendering, struct error *error)
{
    struct buffer *omitted = &rendering->omitted;
    if (omitted->size == 0)
        return true;
    struct chat_part first = omissions_of(omitted).parts[0];
    if (first.kind != PART_CONTENT)
        return part_refuse(rendering, first, error);
    if (!omitted_contents_replace(rendering, error))
        return false;
    struct marked_text unused = marked_text_empty(omitted->allocator);
    bool is_traced = rendering_trace(rendering, &unused, error);
    marked_text_free(&unused);
    if (!is_traced)
        return error->status != TROUPE_NO_MEMORY && part_refuse(rendering, first, error);
    return omitted->size == 0 || part_refuse(rendering, omissions_of(omitted).parts[0], error);
}

bool conversation_render(struct conversation *conversation, const struct fit_options *options,
                         const struct chat_template *template, struct render_limit *limit,
                         struct marked_text *out, struct error *error)
{
    struct rendering rendering = {
        conversation, options, template, limit, {.allocator = options->allocator},
    };
    bool is_whole = rendering_trace(&rendering, out, error) &&
                    placeholders_expand(out, &conversation->placeholder_key, options->format,
                                        &conversation->tool_listing, error) &&
                    (conversation->tool_listing.text.size == 0 ||
                     part_refuse(&rendering, (struct chat_part){.kind = PART_TOOL}, error)) &&
                    omissions_check(&rendering, error);
    buffer_free(&rendering.omitted);
    return is_whole;
}

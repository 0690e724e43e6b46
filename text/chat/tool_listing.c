/* The instructions and the example may spell control tokens. The tools are the caller's text. */
#include "text/chat/tool_listing.h"

#include "runtime/json_text.h"
#include "text/chat/message_edit.h"
#include "text/chat/request_text.h"

#define BEFORE_TOOLS                                                                              \
    "# Tools\n\nYou can call these tools. Each line describes one, and its \"parameters\" are a " \
    "JSON Schema for its arguments.\n\n"
#define BEFORE_EXAMPLE                                                                         \
    "\nIf you need no tool, answer as usual. To call a tool, write its name and arguments in " \
    "exactly this form, and then wait for the result:\n\n"

static bool listing_write(struct marked_text *listing, const json_t *tools, const char *example)
{
    struct buffer lines = {.allocator = listing->text.allocator};
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_text_append(&lines, tool_function(tools, i), JSON_AS_TYPED);
        buffer_append(&lines, "\n", 1);
    }
    marked_text_append_markup(listing, BEFORE_TOOLS);
    marked_text_append(listing, lines.bytes, lines.size, true);
    marked_text_append_markup(listing, BEFORE_EXAMPLE);
    marked_text_append_markup(listing, example);
    bool is_written = !lines.failed && !marked_text_has_failed(listing);
    buffer_free(&lines);
    return is_written;
}

/* The last of the first instructions, which is added if there are none. NULL if memory ran out. */
static json_t *system_message_find(json_t *messages)
{
    size_t count = instruction_count(messages);
    if (count > 0)
        return json_array_get(messages, count - 1);
    json_t *message = json_pack("{ss}", "role", "system");
    return json_array_insert_new(messages, 0, message) == 0 ? message : NULL;
}

bool tool_listing_add(struct conversation *conversation, const char *example, struct error *error)
{
    json_t *message = system_message_find(conversation->messages);
    if (!message || !listing_write(&conversation->tool_listing, conversation->tools, example))
        return error_no_memory(error);
    json_array_clear(conversation->tools);
    if (!placeholder_key_draw(&conversation->placeholder_key, error))
        return false;
    struct buffer text = {.allocator = conversation->tool_listing.text.allocator};
    string_append(&text, "", json_object_get(message, "content"));
    if (text.size > 0)
        buffer_append(&text, "\n\n", strlen("\n\n"));
    placeholder_append(&text, &conversation->placeholder_key, PLACEHOLDER_TOOLS);
    return text_set(message, "content", &text, error);
}

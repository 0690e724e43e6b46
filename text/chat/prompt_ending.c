/* A final message is cut where transformers cuts it. */
#include "text/chat/prompt_ending.h"

#include "runtime/integer.h"
#include "text/chat/message_edit.h"
#include "text/reply/calls/cursor.h"

#define FIELD "continue_final_message"
/* The space that is put after it shows whether the template trims the message. */
#define TAG "ZqFinalMessageEnd"

static size_t size_without_space(const struct buffer *text, size_t size)
{
    while (size > 0 && byte_is_space(text->bytes[size - 1]))
        size--;
    return size;
}

bool final_message_tag(struct conversation *conversation, const troupe_allocator *allocator,
                       struct error *error)
{
    json_t *message =
        json_array_get(conversation->messages, json_array_size(conversation->messages) - 1);
    struct buffer text = {.allocator = allocator};
    string_append(&text, "", json_object_get(message, "content"));
    buffer_append(&text, TAG " ", strlen(TAG " "));
    return text_set(message, "content", &text, error);
}

bool final_message_cut(struct marked_text *prompt, struct error *error)
{
    const struct buffer *text = &prompt->text;
    size_t end = text->size;
    while (end >= strlen(TAG) && memcmp(text->bytes + end - strlen(TAG), TAG, strlen(TAG)) != 0)
        end--;
    if (end < strlen(TAG)) {
        error_format(error, TROUPE_TEMPLATE, FIELD,
                     "the chat template does not show the end of the final message, so that "
                     "message cannot be continued. Ask for the completion of a prompt");
        return false;
    }
    bool is_trimmed = text->bytes[end] != ' ';
    size_t size = is_trimmed ? size_without_space(text, end - strlen(TAG)) : end - strlen(TAG);
    buffer_truncate(&prompt->text, size);
    buffer_truncate(&prompt->from_caller, size);
    return true;
}

static bool has_callers_byte(const struct marked_text *prompt, size_t start, size_t end)
{
    return memchr(prompt->from_caller.bytes + start, true, end - start) != NULL;
}

/* Whether the template's own text ends with these two, apart from whitespace. */
static bool prompt_ends_with(const struct marked_text *prompt, const char *marker,
                             const char *label)
{
    size_t end = size_without_space(&prompt->text, prompt->text.size);
    size_t size = strlen(marker) + strlen(label);
    return end >= size && !has_callers_byte(prompt, end - size, end) &&
           memcmp(prompt->text.bytes + end - size, marker, strlen(marker)) == 0 &&
           memcmp(prompt->text.bytes + end - strlen(label), label, strlen(label)) == 0;
}

bool prompt_skip_thinking(struct marked_text *prompt, const struct reply_markup *markup,
                          struct error *error)
{
    const char *const *markers = markup->markers;
    if (markers[MARKER_HEADER] && prompt_ends_with(prompt, markers[MARKER_HEADER], "assistant")) {
        const char *texts[] = {
            markers[MARKER_THINK],     markup->think_label,    markers[MARKER_HEADER_END],
            markers[MARKER_THINK_END], markers[MARKER_HEADER], "assistant",
        };
        for (size_t i = 0; i < COUNT_OF(texts); i++)
            marked_text_append_markup(prompt, texts[i]);
    } else if (markers[MARKER_THINK] &&
               prompt_ends_with(prompt, markers[MARKER_THINK], markup->think_label)) {
        bool has_lines = prompt->text.bytes[prompt->text.size - 1] == '\n';
        marked_text_append_markup(prompt, has_lines ? "\n" : "");
        marked_text_append_markup(prompt, markers[MARKER_THINK_END]);
        marked_text_append_markup(prompt, has_lines ? "\n\n" : "");
    }
    return !marked_text_has_failed(prompt) || error_no_memory(error);
}

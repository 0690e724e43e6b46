/* Decides which entry of the API's table plans the next unit, and frees what has been written. */
#include "cli/api/reply_writer.h"

static void delta_plan(struct reply_writer *writer, struct reply_choice *choice)
{
    writer->choice = choice;
    writer->output = choice->pending;
    choice->pending = (struct output_buffer){0};
    const struct buffer *stop = &writer->output.finish.stop_string;
    buffer_free(&writer->finish.stop_string);
    writer->finish.reason = writer->output.finish.reason;
    writer->finish.stop_token = writer->output.finish.stop_token;
    if (stop->size)
        buffer_append(&writer->finish.stop_string, stop->bytes, stop->size);
    writer->reply->context.api->delta(writer);
    choice->has_begun = true;
    writer->deltas++;
}

/* The choice whose output is to be written next, or NULL. */
static struct reply_choice *choice_next(struct reply_writer *writer)
{
    struct api_reply *reply = writer->reply;
    size_t choices = reply->options.choices;
    if (!reply->options.is_streamed)
        return writer->deltas < reply->options.prompt_count * choices
                   ? &reply->prompts[writer->deltas / choices].choices[writer->deltas % choices]
                   : NULL;
    struct reply_choice *choice = STAILQ_FIRST(&reply->due);
    if (choice) {
        STAILQ_REMOVE_HEAD(&reply->due, link);
        choice->is_due = false;
    }
    return choice;
}

/* False if no unit is ready. */
static bool unit_plan(struct reply_writer *writer)
{
    struct api_reply *reply = writer->reply;
    const struct api *api = reply->context.api;
    if (!writer->has_begun && api->begin) {
        api->begin(writer);
        return true;
    }
    struct reply_choice *choice = choice_next(writer);
    writer->is_last = !choice && (reply->failure || api_reply_is_over(reply));
    if (choice)
        delta_plan(writer, choice);
    else if (writer->is_last)
        (reply->failure ? api->error : api->end)(writer);
    return choice || writer->is_last;
}

static void unit_free(struct reply_writer *writer)
{
    writer->reply->own_bytes -= output_buffer_bytes(&writer->output);
    output_buffer_free(&writer->output);
    json_writer_free(&writer->json);
    writer->choice = NULL;
    writer->is_in_unit = false;
}

static void unit_end(struct reply_writer *writer)
{
    const struct reply_options *options = &writer->reply->options;
    const struct reply_choice *choice = writer->choice;
    unit_free(writer);
    if (!choice)
        return;
    struct reply_prompt *prompt = choice->prompt;
    if (options->is_streamed ? --prompt->unwritten == 0 && !prompt->id
                             : choice == &prompt->choices[options->choices - 1])
        api_reply_retire(prompt);
}

bool reply_writer_write(struct reply_writer *writer, struct buffer *text, size_t size)
{
    if (!writer->is_in_unit) {
        if (writer->is_last || !unit_plan(writer))
            return false;
        writer->has_begun = writer->is_in_unit = true;
    }
    if (json_writer_run(&writer->json, text, size))
        unit_end(writer);
    return true;
}

void reply_writer_clear(struct reply_writer *writer)
{
    unit_free(writer);
    buffer_free(&writer->finish.stop_string);
}

size_t reply_writer_bytes(const struct reply_writer *writer)
{
    return writer->json.literals.capacity + writer->json.parts.capacity +
           writer->finish.stop_string.capacity;
}

json_t *reply_to_json(struct api_reply *reply)
{
    struct reply_writer writer = {.reply = reply};
    struct buffer text = {0};
    while (reply_writer_write(&writer, &text, SIZE_MAX))
        continue;
    reply_writer_clear(&writer);
    json_t *whole = json_loadb(text.bytes, text.size, JSON_ALLOW_NUL, NULL);
    buffer_free(&text);
    return alloc_check(whole);
}

/* ---- For an API's table ---- */

void reply_plan_event(struct reply_writer *writer, const char *type)
{
    json_plan_literal(&writer->json, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

void reply_plan_event_end(struct reply_writer *writer)
{
    json_plan_literal(&writer->json, "}\n\n");
}

bool reply_writer_shows_echo(const struct reply_writer *writer)
{
    return writer->reply->options.has_echo && !writer->choice->has_begun;
}

void reply_plan_joined(struct reply_writer *writer, troupe_part_kind kind)
{
    const struct buffer *prompt = &writer->choice->prompt->text;
    json_plan_literal(&writer->json, "\"");
    if (kind == TROUPE_PART_TEXT && reply_writer_shows_echo(writer))
        json_plan_characters(&writer->json, prompt->bytes, prompt->size);
    for (size_t i = 0; i < output_buffer_part_count(&writer->output); i++) {
        troupe_part part = output_buffer_part(&writer->output, i);
        if (part.kind == kind)
            json_plan_characters(&writer->json, part.text, part.text_size);
    }
    json_plan_literal(&writer->json, "\"");
}

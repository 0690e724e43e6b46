/* Passes tokens through a text stream, and the text through the reply parser if it has markup. */
#include "actors/detokenizer/choice_text.h"

#include "kernels/draw.h"

bool choice_text_open(struct choice_text *text, const struct request *request, uint32_t choice,
                      const struct codec *codec, const troupe_allocator *allocator)
{
    const troupe_request *params = &request->params;
    const struct reply_style *style = &request->style;
    *text = (struct choice_text){
        .new_text.allocator = allocator,
        .new_parts = reply_parts_empty(allocator),
        .min_tokens = params->min_tokens,
    };
    bool has_markup = style->reasoning || style->tool_names;
    /* The prompt's length gives each turn of a chat different call ids, even with the same seed. */
    uint64_t id_seed = draw_key(params->seed, choice, (uint32_t)request_prompt_count(request));
    /* With keep_markup, the caller wants reasoning and calls left in the text, unparsed. */
    bool has_parser = has_markup && !params->keep_markup;
    if (has_parser) {
        text->parser = reply_parser_new(style, id_seed, allocator);
        if (!reply_parser_set_stops(&text->parser, request->list->stops))
            return false;
    }
    /* A prompt's text is continued, but a chat's answer starts afresh. */
    bool starts_afresh = request_is_chat(request) && !params->continue_final_message;
    struct text_stream_config config = {
        .codec = codec,
        .context = request_prompt(request),
        .context_count = starts_afresh ? 0 : request_prompt_count(request),
        /* Stop strings apply only to the content. So if a parser separates that, it looks for them.
         */
        .stops = has_parser ? (struct stop_table){0} : request->list->stops,
        .min_tokens = params->min_tokens,
        .keep_special_tokens = params->keep_special_tokens,
        .keep_markers = has_markup, /* such as <think>, even if they are special tokens */
        .drop_answer_tags = request_is_chat(request) && !params->keep_markup,
    };
    text->stream = text_stream_new(&config, allocator);
    return text->stream;
}

void choice_text_close(struct choice_text *text)
{
    text_stream_free(text->stream);
    reply_parser_free(&text->parser);
    buffer_free(&text->new_text);
    reply_parts_free(&text->new_parts);
    *text = (struct choice_text){0};
}

static bool stream_advance(struct text_stream *stream, const int32_t *token, bool is_end,
                           struct buffer *out)
{
    return (token && text_stream_push(stream, *token, out)) ||
           (is_end && text_stream_finish(stream, out));
}

static struct text_result plain_advance(struct choice_text *text, const int32_t *token, bool is_end)
{
    struct buffer *new_text = &text->new_text;
    buffer_truncate(new_text, 0);
    bool has_stopped = stream_advance(text->stream, token, is_end, new_text);
    reply_parts_add(&text->new_parts,
                    (troupe_part){TROUPE_PART_TEXT, new_text->bytes, .text_size = new_text->size});
    text->new_parts.strings.failed |= new_text->failed;
    return (struct text_result){has_stopped, .stop_string = text_stream_stop(text->stream)};
}

static struct text_result parsed_advance(struct choice_text *text, const int32_t *token,
                                         bool is_end)
{
    struct reply_parser *parser = &text->parser;
    stream_advance(text->stream, token, is_end, &parser->held);
    if (text->token_count <= text->min_tokens)
        reply_parser_skip_stops(parser);
    bool was_reasoning = reply_parser_is_reasoning(parser);
    bool has_stopped = reply_parser_advance(parser, is_end, &text->new_parts);
    return (struct text_result){has_stopped, parser->stops.found,
                                was_reasoning || reply_parser_is_reasoning(parser)};
}

struct text_result choice_text_advance(struct choice_text *text, const int32_t *token,
                                       enum text_end end, struct output_buffer *output)
{
    struct reply_parts *parts = &text->new_parts;
    reply_parts_truncate(parts, 0);
    text->token_count += token != NULL;
    text->parser.is_cut_short = end == TEXT_CUT_SHORT;
    bool is_end = end != TEXT_GOES_ON;
    struct text_result result = text->parser.style ? parsed_advance(text, token, is_end)
                                                   : plain_advance(text, token, is_end);
    for (size_t i = 0; i < reply_parts_count(parts); i++)
        output_buffer_add_part(output, reply_parts_get(parts, i));
    output->parts.strings.failed |= reply_parts_has_failed(parts);
    return result;
}

/* Learns the markup from samples that the template renders, and keeps written descriptions for what
 * samples cannot show. */
#include "text/reply/reply_markup.h"

#include <string.h>

#include "runtime/integer.h"
#include "text/reply/calls/cursor.h"
#include "text/reply/calls/format_check.h"
#include "text/reply/calls/format_learner.h"

enum {
    MAX_THINK_MARKER_BYTES = 24,
};

/* ---- Reasoning ---- */

/* Many templates never write the reasoning of an earlier turn, and only mention its markers. */
static const struct reasoning_format {
    const char *mention;
    struct reply_markup markup;
} reasoning_formats[] = {
    {"</think>", {.markers = {"<think>", "</think>"}, .think_label = ""}},
    {"<think>", {.markers = {"<think>", "</think>"}, .think_label = ""}},
    {"[/THINK]", {.markers = {"[THINK]", "[/THINK]"}, .think_label = ""}},
    {"<|END_THINKING|>",
     {.markers = {"<|START_THINKING|>", "<|END_THINKING|>"}, .think_label = ""}},
    {"<|channel>thought", {.markers = {"<|channel>", "<channel|>"}, .think_label = "thought"}},
    {"<|channel|>" ANSWER_CHANNEL,
     {.markers = {"<|channel|>", "<|end|>", [MARKER_HEADER] = "<|start|>", "<|message|>"},
      .think_label = "analysis"}},
};

/* The markers are the tags on each side of a sample's reasoning, if only whitespace and more tags
 * come between those and the answer. */
static struct reply_markup reasoning_learn(struct probe *probe, const char *key,
                                           struct arena *arena)
{
    probe->ends_turn = true;
    const char *chat =
        probe_render(probe,
                     SAMPLE_QUESTION
                     ", {\"role\": \"assistant\", \"content\": \"Zqanswer\", \"%s\": \"Zqidea\"}",
                     key);
    const char *idea = strstr(chat, "Zqidea");
    if (!idea)
        return (struct reply_markup){0};
    const char *start_end = space_trim_end(chat, idea);
    const char *start = start_end;
    while (start > chat && !byte_is_among(*start, "<["))
        start--;
    const char *end = idea + strlen("Zqidea");
    end += strspn(end, SPACE);
    const char *rest = end;
    while (tag_size(rest))
        rest += tag_size(rest) + strspn(rest + tag_size(rest), SPACE);
    size_t sizes[] = {tag_size(start), tag_size(end)};
    if (!sizes[0] || !sizes[1] || start + sizes[0] != start_end ||
        MAX(sizes[0], sizes[1]) > MAX_THINK_MARKER_BYTES ||
        strncmp(rest, "Zqanswer", strlen("Zqanswer")) != 0)
        return (struct reply_markup){0};
    struct reply_markup markup = {
        .markers = {arena_copy(arena, start, sizes[0]), arena_copy(arena, end, sizes[1])},
        .think_label = "",
    };
    return arena->failed ? (struct reply_markup){0} : markup;
}

static struct reply_markup
reasoning_detect(struct probe *probe, const struct template_traits *traits, struct arena *arena)
{
    for (size_t i = 0; probe->template && i < COUNT_OF(reasoning_formats); i++) {
        if (chat_template_mentions(probe->template, reasoning_formats[i].mention))
            return reasoning_formats[i].markup;
    }
    return traits->reasoning_key ? reasoning_learn(probe, traits->reasoning_key, arena)
                                 : (struct reply_markup){0};
}

/* ---- Calls ---- */

/* gpt-oss's template puts the recipient before the channel, but the model puts it after. */
static const struct call_format channel_format = {
    CALL_NAMED,
    .start = "<|channel|>commentary " CALL_RECIPIENT,
    .before_first = "",
    .after_last = "",
    .turn_end = "<|call|>",
    .is_single = true,
    .name_end = CONTENT_TYPE_MARKER "json<|message|>",
};

#define EXAMPLE_NAME "TOOL_NAME"
#define EXAMPLE_ARGUMENTS "{\"ARGUMENT_NAME\": \"VALUE\"}"
#define EXAMPLE_OBJECT "{\"name\": \"" EXAMPLE_NAME "\", \"arguments\": " EXAMPLE_ARGUMENTS "}"

/* For templates that write no calls. The formats after the first are told by their `start`. */
static const struct unwritten_format {
    struct call_format format;
    const char *example;
    bool needs_example; /* other formats have the same `start` */
} unwritten_formats[] = {
    /* Hermes, as in SmolLM3 */
    {{CALL_OBJECT, .start = "<tool_call>", "\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>",
      .name_key = "name", .arguments_key = "arguments"},
     .example = "<tool_call>\n" EXAMPLE_OBJECT "\n</tool_call>"},
    /* Granite 3 */
    {{CALL_OBJECT, .start = "<|tool_call|>", "[", ", ", "]", .name_key = "name",
      .arguments_key = "arguments"},
     .example = "<|tool_call|>[" EXAMPLE_OBJECT "]"},
    /* Kimi K2 */
    {{CALL_NAMED, .start = "<|tool_calls_section_begin|>", "<|tool_call_begin|>" NAMED_ID_PREFIX,
      "<|tool_call_end|><|tool_call_begin|>" NAMED_ID_PREFIX,
      "<|tool_call_end|><|tool_calls_section_end|>", .id_start = ":",
      .name_end = "<|tool_call_argument_begin|>"},
     .example = "<|tool_calls_section_begin|><|tool_call_begin|>" NAMED_ID_PREFIX EXAMPLE_NAME
                ":0<|tool_call_argument_begin|>" EXAMPLE_ARGUMENTS
                "<|tool_call_end|><|tool_calls_section_end|>"},
    /* LFM2 */
    {{CALL_PYTHON, .start = "<|tool_call_start|>", "[", "), ", ")]<|tool_call_end|>",
      .name_end = "(", .key_end = "=", .separator = ", "},
     .example = "<|tool_call_start|>[" EXAMPLE_NAME "(ARGUMENT_NAME=\"VALUE\")]<|tool_call_end|>"},
    /* Mistral */
    {{CALL_OBJECT, .start = "[TOOL_CALLS]", "[", ", ", "]", .name_key = "name",
      .arguments_key = "arguments"},
     .example = "[TOOL_CALLS][" EXAMPLE_OBJECT "]",
     .needs_example = true},
};
static const struct unwritten_format *const hermes = &unwritten_formats[0];

#define DEEPSEEK_START "<｜tool▁calls▁begin｜>"
#define DEEPSEEK_CALL "<｜tool▁call▁begin｜>function<｜tool▁sep｜>"
#define DEEPSEEK_CALL_END "\n```<｜tool▁call▁end｜>"
#define DEEPSEEK_END DEEPSEEK_CALL_END "<｜tool▁calls▁end｜>"

/* DeepSeek-R1's template misplaces the end of a turn's calls, so no sample of it reads back. */
static const struct unwritten_format deepseek_r1 = {
    {CALL_NAMED, .start = DEEPSEEK_START, DEEPSEEK_CALL, DEEPSEEK_CALL_END "\n" DEEPSEEK_CALL,
     DEEPSEEK_END, .name_end = "\n```json\n"},
    .example =
        DEEPSEEK_START DEEPSEEK_CALL EXAMPLE_NAME "\n```json\n" EXAMPLE_ARGUMENTS DEEPSEEK_END,
};

/* Whether the prompt shows the model an example of a call as Hermes writes one. */
static bool template_teaches_hermes(struct probe *probe)
{
    const char *start = hermes->format.start;
    probe->ends_turn = false;
    const char *text = probe_render(probe, SAMPLE_QUESTION);
    while ((text = strstr(text, start))) {
        text += strlen(start);
        text += strspn(text, SPACE);
        const char *end = strstr(text, "</tool_call>");
        const char *key = strstr(text, "\"arguments\":");
        if (strncmp(text, "{\"name\":", strlen("{\"name\":")) == 0 && end && key && key < end)
            return true;
    }
    return false;
}

/* Where the template hides the tools, the prompt gets an example, so any model can have a format.
 */
static const struct unwritten_format *unwritten_format_find(struct probe *probe, bool has_example,
                                                            const struct tokenizer *tokenizer)
{
    if (template_teaches_hermes(probe))
        return hermes;
    for (size_t i = 1; probe->template && i < COUNT_OF(unwritten_formats); i++) {
        const char *start = unwritten_formats[i].format.start;
        if ((has_example || !unwritten_formats[i].needs_example) &&
            (chat_template_mentions(probe->template, start) ||
             tokenizer_find(tokenizer, start, strlen(start)) >= 0))
            return &unwritten_formats[i];
    }
    return has_example ? hermes : NULL;
}

static bool format_fits(struct reply_markup markup, const struct call_format *format,
                        const struct call_sampler *sampler)
{
    markup.calls = format;
    return call_format_check(&markup, sampler);
}

static const struct call_format *written_format_find(const struct reply_markup *markup,
                                                     struct call_sampler *sampler)
{
    if (markup->markers[MARKER_HEADER] && format_fits(*markup, &channel_format, sampler))
        return &channel_format;
    struct call_format *format = arena_new(sampler->arena, 1, sizeof *format);
    if (!format || !call_format_learn(format, sampler))
        return NULL;
    /* A template for Phi-4 mini asks the model for this marker, but writes calls without it. */
    if (!format->start && chat_template_mentions(sampler->probe->template, "functools["))
        return NULL;
    if (format_fits(*markup, format, sampler))
        return format;
    /* The learner's plain string does not show how a template writes an awkward one. */
    if (format->layout == CALL_PYTHON)
        format->quote = NULL;
    format->has_cdata = format->layout == CALL_TAGGED;
    return format_fits(*markup, format, sampler) ? format : NULL;
}

static const char *example_render(const struct call_format *format,
                                  const struct call_sampler *sampler)
{
    const char *turn =
        call_sampler_render(sampler, &(struct sample_call){EXAMPLE_NAME, EXAMPLE_ARGUMENTS}, 1)
            .text;
    const char *end = format->turn_end ? strstr(turn, format->turn_end) : NULL;
    return end ? call_sampler_copy(sampler, turn, end) : turn;
}

/* Sets `calls` and `call_example`. False if the model's format is not known. */
static bool format_find(struct reply_markup *markup, struct call_sampler *sampler,
                        const struct tokenizer *tokenizer)
{
    const struct template_traits *traits = sampler->traits;
    markup->calls = traits->shows_calls ? written_format_find(markup, sampler) : NULL;
    if (markup->calls) {
        markup->call_example = example_render(markup->calls, sampler);
        return true;
    }
    const struct unwritten_format *found = NULL;
    if (!traits->shows_calls)
        found = unwritten_format_find(sampler->probe, traits->hides_tools, tokenizer);
    else if (traits->hides_tools &&
             chat_template_mentions(sampler->probe->template, DEEPSEEK_START))
        found = &deepseek_r1;
    markup->calls = found ? &found->format : NULL;
    markup->call_example = found ? found->example : NULL;
    return found;
}

/* ---- Tokens ---- */

/* Some models add plain words and runs of spaces as tokens, which text may use for other ends. */
static bool token_is_markup(const struct token *token)
{
    return token && token->is_added &&
           (token->is_control || tag_size(token->spelling) == token->spelling_size);
}

static bool format_has_text(const struct call_format *f, const char *text)
{
    const char *const texts[] = {f->start,     f->before_first, f->between,   f->after_last,
                                 f->id_start,  f->name_end,     f->key_start, f->key_end,
                                 f->value_end, f->string_start, f->separator, f->quote};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (texts[i] && strstr(texts[i], text))
            return true;
    }
    return false;
}

/* False if the format has more tokens than there are markers. */
static bool call_tokens_find(struct reply_markup *markup, const struct tokenizer *tokenizer)
{
    const char *start = markup->markers[MARKER_CALL] = markup->calls->start;
    markup->tokens[MARKER_CALL] = start ? tokenizer_find(tokenizer, start, strlen(start)) : -1;
    enum marker next = MARKER_OTHER;
    for (int32_t id = 0; id < (int32_t)tokenizer_token_count(tokenizer); id++) {
        const struct token *token = tokenizer_token(tokenizer, id);
        if (!token_is_markup(token) || !format_has_text(markup->calls, token->spelling) ||
            reply_markup_marker_of(markup, id) < MARKERS)
            continue;
        if (next == MARKERS)
            return false;
        markup->markers[next] = token->spelling;
        markup->tokens[next++] = id;
    }
    return true;
}

/* Command's tokenizers need not mark these as special, so decoding would keep them. */
static void answer_tags_find(struct reply_markup *markup, const struct probe *probe,
                             const struct tokenizer *tokenizer)
{
    static const char *const pairs[][2] = {{"<|START_TEXT|>", "<|END_TEXT|>"},
                                           {"<|START_RESPONSE|>", "<|END_RESPONSE|>"}};
    markup->answer_tags[0] = markup->answer_tags[1] = -1;
    for (size_t i = 0; probe->template && i < COUNT_OF(pairs); i++) {
        for (size_t side = 0; side < 2; side++) {
            const char *tag = pairs[i][side];
            if (chat_template_mentions(probe->template, tag))
                markup->answer_tags[side] = tokenizer_find(tokenizer, tag, strlen(tag));
        }
    }
}

struct reply_markup reply_markup_detect(struct probe *probe, const struct template_traits *traits,
                                        const struct tokenizer *tokenizer, struct arena *arena)
{
    struct reply_markup markup = reasoning_detect(probe, traits, arena);
    for (enum marker marker = 0; marker < MARKERS; marker++) {
        const char *text = markup.markers[marker];
        markup.tokens[marker] = text ? tokenizer_find(tokenizer, text, strlen(text)) : -1;
    }
    answer_tags_find(&markup, probe, tokenizer);
    struct reply_markup with_calls = markup;
    struct call_sampler sampler = call_sampler_new(probe, traits, &markup, arena);
    bool is_known =
        format_find(&with_calls, &sampler, tokenizer) && call_tokens_find(&with_calls, tokenizer);
    probe->is_out_of_memory |= arena->failed;
    if (is_known)
        return with_calls;
    markup.calls = &hermes->format;
    markup.call_example = hermes->example;
    markup.has_unknown_format = true;
    call_tokens_find(&markup, tokenizer);
    return markup;
}

enum marker reply_markup_token_at(const struct reply_markup *markup, const char *text)
{
    enum marker found = MARKERS;
    size_t found_size = 0;
    for (enum marker marker = 0; marker < MARKERS; marker++) {
        size_t size = markup->tokens[marker] < 0 ? 0 : strlen(markup->markers[marker]);
        if (size > found_size && strncmp(text, markup->markers[marker], size) == 0) {
            found = marker;
            found_size = size;
        }
    }
    return found;
}

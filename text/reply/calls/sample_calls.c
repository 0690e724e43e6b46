/* A turn starts where a chat with calls first differs from one with a plain answer. */
#include "text/reply/calls/sample_calls.h"

#include <stdio.h>
#include <string.h>

#include "text/reply/calls/value_reader.h"

#define QUESTION "Zqask"
#define ANSWER "Zqanswer"

size_t tag_size(const char *text)
{
    if (text[0] != '<' && text[0] != '[')
        return 0;
    size_t size = 1 + strcspn(text + 1, text[0] == '<' ? "\n<>[]{" : SPACE "<>[]{");
    return size > 1 && text[size] == (text[0] == '<' ? '>' : ']') ? size + 1 : 0;
}

size_t shared_markup_size(const char *first, const char *second)
{
    size_t size = 0;
    while (first[size] && first[size] == second[size])
        size++;
    for (size_t at = size; at > 0 && !byte_is_among(first[at - 1], ">]\n"); at--) {
        if (first[at - 1] == '<' || tag_size(first + at - 1) || tag_size(second + at - 1))
            return at - 1;
    }
    return size;
}

const char *space_trim_end(const char *start, const char *end)
{
    while (end > start && byte_is_space(end[-1]))
        end--;
    return end;
}

const char *call_sampler_copy(const struct call_sampler *sampler, const char *start,
                              const char *end)
{
    const char *copy =
        start < end ? arena_copy(sampler->arena, start, (size_t)(end - start)) : NULL;
    return copy ? copy : "";
}

static const char *text_after(const char *text, const char *word)
{
    const char *found = strstr(text, word);
    return found ? found + strlen(word) : "";
}

struct call_sampler call_sampler_new(struct probe *probe, const struct template_traits *traits,
                                     const struct reply_markup *markup, struct arena *arena)
{
    struct call_sampler sampler = {probe, traits, markup, arena, .answer_start = ""};
    probe->ends_turn = true;
    const char *turn = text_after(
        probe_render(probe, SAMPLE_QUESTION "," SAMPLE_MESSAGE("assistant", ANSWER)), QUESTION);
    const char *answer = strstr(turn, ANSWER);
    if (answer)
        sampler.answer_start = call_sampler_copy(&sampler, turn, answer);
    const char *end = text_after(turn, ANSWER);
    end += strspn(end, SPACE);
    sampler.answer_end = call_sampler_copy(&sampler, end, space_trim_end(end, strchr(end, '\0')));
    const char *gap = text_after(probe_render(probe, SAMPLE_QUESTION "," SAMPLE_MESSAGE(
                                                         "assistant", ANSWER) "," SAMPLE_QUESTION),
                                 ANSWER);
    gap += strspn(gap, SPACE);
    sampler.answer_tag = call_sampler_copy(&sampler, gap, gap + tag_size(gap));
    return sampler;
}

static void call_append(const struct call_sampler *sampler, struct sample_call call, size_t index,
                        struct buffer *list)
{
    char id[64];
    if (sampler->has_name_in_id)
        snprintf(id, sizeof id, NAMED_ID_PREFIX "%s:%zu", call.name, index);
    else
        snprintf(id, sizeof id, "Zqcall%03zu", index);
    char head[256];
    const char *quote = sampler->traits->takes_argument_objects ? "" : "\"";
    snprintf(head, sizeof head,
             "%s{\"id\": \"%s\", \"type\": \"function\", \"function\": {\"name\": \"%s\", "
             "\"arguments\": %s",
             index ? ", " : "", id, call.name, quote);
    buffer_append(list, head, strlen(head));
    if (*quote)
        json_escaped_append(list, call.arguments, strlen(call.arguments));
    else
        buffer_append(list, call.arguments, strlen(call.arguments));
    buffer_append(list, quote, strlen(quote));
    buffer_append(list, "}}", 2);
}

static const char *reasoning_skip(const struct reply_markup *markup, const char *turn)
{
    const char *const texts[] = {markup->markers[MARKER_THINK], markup->think_label,
                                 markup->markers[MARKER_THINK_END]};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        turn += strspn(turn, SPACE);
        if (texts[i] && strncmp(turn, texts[i], strlen(texts[i])) == 0)
            turn += strlen(texts[i]);
    }
    return turn + strspn(turn, SPACE);
}

/* The first tag after the samples' words that also comes after a plain answer, or `end`. */
static const char *turn_end_find(const struct call_sampler *sampler, const char *turn,
                                 const char *end)
{
    for (const char *word; (word = strstr(turn, "Zq")) && word < end;)
        turn = word + 1;
    for (; turn < end; turn++) {
        size_t size = tag_size(turn);
        if (size && (memmem(sampler->answer_end, strlen(sampler->answer_end), turn, size) ||
                     strncmp(turn, sampler->answer_tag, size) == 0))
            break;
    }
    return turn;
}

struct sample_turn call_sampler_render(const struct call_sampler *sampler,
                                       const struct sample_call *calls, size_t count)
{
    struct probe *probe = sampler->probe;
    struct buffer list = {.allocator = sampler->arena->allocator};
    for (size_t i = 0; i < count; i++)
        call_append(sampler, calls[i], i, &list);
    probe->is_out_of_memory |= list.failed;
    probe->ends_turn = true;
    const char *chat = probe_render(
        probe, SAMPLE_QUESTION ", {\"role\": \"assistant\", \"content\": %s, \"tool_calls\": [%s]}",
        sampler->traits->calls_need_null_content ? "null" : "\"\"", list.failed ? "" : list.bytes);
    buffer_free(&list);

    const char *turn = text_after(chat, QUESTION);
    turn = reasoning_skip(sampler->markup, turn + shared_markup_size(turn, sampler->answer_start));
    const char *end = space_trim_end(turn, strchr(turn, '\0'));
    size_t size = strlen(sampler->answer_end);
    bool ends_as_answer =
        (size_t)(end - turn) >= size && memcmp(end - size, sampler->answer_end, size) == 0;
    end = ends_as_answer ? end - size : end;
    const char *tag = turn_end_find(sampler, turn, end);
    return (struct sample_turn){call_sampler_copy(sampler, turn, space_trim_end(turn, tag)),
                                ends_as_answer || tag < end};
}

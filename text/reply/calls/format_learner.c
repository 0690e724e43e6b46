/* Renders the same call twice, with words that occur in no template, and finds those words. The
 * gaps between them are the format's texts. */
#include "text/reply/calls/format_learner.h"

#include <string.h>

#include "runtime/json_text.h"
#include "text/json_scan.h"
#include "text/reply/calls/cursor.h"

/* The keys are in alphabetical order, since some templates sort them. */
#define FIRST_KEY "Zqfirst"
#define SECOND_KEY "Zqsecond"
#define NUMBER "73519"

enum {
    MIN_UNTAGGED_START_BYTES = 8, /* a shorter text, such as ```json, occurs in plain answers */
};

struct span {
    const char *start;
    const char *end;
};

/* Where the words of one call are in the turn. */
struct call_words {
    struct span name;
    struct span first_key;
    struct span string;
    struct span second_key;
    struct span number;
    /* From the name to the last argument, or all of a call that is a JSON object. */
    struct span whole;
};

struct learner {
    const struct call_sampler *sampler;
    struct call_format *format;
    const char *turn;
    bool ends_as_answer;
    struct call_words calls[2]; /* the second is zeroed if the format is_single */
};

static const char *copy(const struct learner *l, const char *start, const char *end)
{
    return call_sampler_copy(l->sampler, start, end);
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static struct span word_find(const char *text, const char *word)
{
    const char *start = text ? strstr(text, word) : NULL;
    return (struct span){start, start ? start + strlen(word) : NULL};
}

/* A call that is a JSON object may have its name last. */
static bool words_find(struct call_words *call, const char *text)
{
    call->name = word_find(text, SAMPLE_TOOL_NAME);
    call->first_key = word_find(text, FIRST_KEY);
    call->string = word_find(call->first_key.end, SAMPLE_VALUE);
    call->second_key = word_find(call->string.end, SECOND_KEY);
    call->number = word_find(call->second_key.end, NUMBER);
    call->whole = (struct span){call->name.start, call->number.end};
    return call->name.start && call->number.start;
}

/* ---- Calls with JSON ---- */

/* Parses the JSON object that starts at `start`, and sets where it ends. NULL if there is none. */
static json_t *object_parse(const struct learner *l, const char *start, const char **end)
{
    struct json_scan scan = {0};
    if (*start != '{' || !json_scan_value(&scan, start, strlen(start)))
        return NULL;
    *end = start + scan.at;
    json_error_t syntax;
    json_t *object = json_text_parse(start, scan.at, 0, &syntax);
    l->sampler->probe->is_out_of_memory |=
        !object && json_error_code(&syntax) == json_error_out_of_memory;
    return object;
}

static bool keys_learn(const struct learner *l, json_t *object)
{
    struct call_format *format = l->format;
    format->name_key = format->arguments_key = format->id_key = NULL;
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
    {
        const char *text = json_string_value(value);
        if (text && strcmp(text, SAMPLE_TOOL_NAME) == 0)
            format->name_key = copy(l, key, strchr(key, '\0'));
        else if (json_object_get(value, FIRST_KEY))
            format->arguments_key = copy(l, key, strchr(key, '\0'));
        else if (text && !format->name_key)
            format->id_key = copy(l, key, strchr(key, '\0'));
    }
    return format->name_key && format->arguments_key;
}

/* Finds an object, after `from`, that has the call's name and its arguments as members. */
static bool call_object_find(const struct learner *l, const char *from, struct call_words *call)
{
    bool is_found = false;
    for (const char *start = from, *end; !is_found && start < call->name.start; start++) {
        json_t *object = object_parse(l, start, &end);
        is_found = object && keys_learn(l, object);
        if (is_found)
            call->whole = (struct span){start, end};
        json_decref(object);
    }
    return is_found;
}

/* Returns where the arguments start, if they are a JSON object, or else NULL. */
static const char *arguments_object_find(const struct learner *l, struct call_words *call)
{
    const char *start = space_trim_end(call->name.end, call->first_key.start - 1) - 1;
    const char *end;
    json_t *object = start >= call->name.end ? object_parse(l, start, &end) : NULL;
    if (!object)
        return NULL;
    json_decref(object);
    call->whole.end = end;
    return start;
}

/* ---- Calls with keys and values ---- */

static bool literal_arguments_learn(const struct learner *l, const char *string_start,
                                    const char *gap)
{
    struct call_format *format = l->format;
    if (!starts_with(string_start, format->key_end))
        return false;
    const char *quote = string_start + strlen(format->key_end);
    if (!*quote || !starts_with(gap, quote))
        return false;
    bool is_python = strcmp(quote, "'") == 0 || strcmp(quote, "\"") == 0;
    format->layout = is_python ? CALL_PYTHON : CALL_QUOTED;
    format->quote = quote;
    format->separator = gap + strlen(quote);
    return true;
}

/* `gap` is value_end, separator and key_start. Moves `*head_end` back over key_start. */
static void tagged_arguments_learn(struct learner *l, const char *gap, const char **head_end)
{
    struct call_format *format = l->format;
    const char *value_end = gap + shared_markup_size(gap, l->calls[0].number.end);
    const char *key_start = strchr(gap, '\0');
    while (key_start > value_end && *head_end > l->calls[0].name.end &&
           key_start[-1] == (*head_end)[-1]) {
        key_start--;
        --*head_end;
    }
    format->layout = CALL_TAGGED;
    format->value_end = copy(l, gap, value_end);
    format->separator = copy(l, value_end, key_start);
    format->key_start = key_start;
    for (size_t i = 0; i < 2 && l->calls[i].number.end; i++) {
        if (starts_with(l->calls[i].number.end, format->value_end))
            l->calls[i].whole.end += strlen(format->value_end);
    }
}

/* Returns where the first call's head ends, or NULL. */
static const char *keyed_arguments_learn(struct learner *l)
{
    struct call_format *format = l->format;
    const struct call_words *call = &l->calls[0];
    const char *string_start = copy(l, call->first_key.end, call->string.start);
    const char *gap = copy(l, call->string.end, call->second_key.start);
    const char *head_end = call->first_key.start;
    format->key_end = copy(l, call->second_key.end, call->number.start);
    if (text_is_blank(format->key_end))
        return NULL;
    if (literal_arguments_learn(l, string_start, gap))
        return head_end;
    format->string_start = string_start;
    tagged_arguments_learn(l, gap, &head_end);
    bool is_marked = !text_is_blank(format->value_end) && !text_is_blank(format->key_start);
    return is_marked && !text_is_blank(string_start) ? head_end : NULL;
}

/* An id is the word in which the two calls' heads differ. */
static bool head_learn(const struct learner *l, const char *end)
{
    const char *start = l->calls[0].name.end;
    const char *other = l->calls[1].name.end;
    const char *id = start;
    while (other && id < end && *id == other[id - start])
        id++;
    if (other && id < end) {
        while (id > start && byte_is_alphanumeric(id[-1]))
            id--;
        l->format->id_start = copy(l, start, id);
        for (start = id; start < end && byte_is_alphanumeric(*start);)
            start++;
    }
    l->format->name_end = copy(l, start, end);
    return !l->format->id_start || !text_is_blank(l->format->id_start);
}

/* Learns the layout of one call, and sets where each call starts and ends. */
static bool layout_learn(struct learner *l)
{
    struct call_format *format = l->format;
    struct call_words *first = &l->calls[0];
    struct call_words *second = &l->calls[1];
    bool is_object = call_object_find(l, l->turn, first);
    format->is_single = !words_find(second, first->whole.end);
    if (format->is_single)
        *second = (struct call_words){0};
    if (is_object)
        return format->is_single || call_object_find(l, first->whole.end, second);
    *format = (struct call_format){CALL_NAMED, .is_single = format->is_single};
    if (first->name.end > first->first_key.start || second->name.end > second->first_key.start)
        return false;
    const char *head_end = arguments_object_find(l, first);
    if (head_end && !format->is_single && !arguments_object_find(l, second))
        return false;
    head_end = head_end ? head_end : keyed_arguments_learn(l);
    return head_end && head_learn(l, head_end);
}

/* ---- The markup around calls ---- */

/* The start is the first tag, or all the text before the call if a plain answer has that tag too.
 * Without one, only a JSON object or a list of Python calls can be told from an answer. */
static bool start_learn(const struct learner *l)
{
    struct call_format *format = l->format;
    const char *call = l->calls[0].whole.start;
    const char *end = space_trim_end(l->turn, call);
    bool is_list = end == l->turn + 1 && l->turn[0] == '[';
    if (is_list || end == l->turn) {
        format->before_first = copy(l, l->turn, call);
        return format->layout == CALL_OBJECT || (format->layout == CALL_PYTHON && is_list);
    }
    size_t size = tag_size(l->turn);
    const char *tag = copy(l, l->turn, l->turn + size);
    bool is_own_tag = l->turn + size <= end && !strstr(l->sampler->answer_start, tag) &&
                      !strstr(l->sampler->answer_end, tag);
    format->start = is_own_tag ? tag : copy(l, l->turn, end);
    format->before_first = copy(l, l->turn + strlen(format->start), call);
    return is_own_tag || strlen(format->start) >= MIN_UNTAGGED_START_BYTES;
}

/* A template may end a turn with calls by another token than an answer. That token is a last tag
 * that closes nothing, and that does not come between calls. */
static void end_learn(const struct learner *l)
{
    struct call_format *format = l->format;
    const char *start = l->calls[1].whole.end ? l->calls[1].whole.end : l->calls[0].whole.end;
    const char *end = strchr(start, '\0');
    const char *tag = strrchr(start, '<');
    if (!format->is_single)
        format->between = copy(l, l->calls[0].whole.end, l->calls[1].whole.start);
    if (!l->ends_as_answer && tag && tag + tag_size(tag) == end && tag[1] != '/' &&
        !(format->between && strstr(format->between, tag))) {
        format->turn_end = tag;
        end = space_trim_end(start, tag);
    }
    format->after_last = copy(l, start, end);
}

static bool turn_render(struct learner *l)
{
    static const struct sample_call call = {SAMPLE_TOOL_NAME,
                                            "{\"" FIRST_KEY "\": \"" SAMPLE_VALUE
                                            "\", \"" SECOND_KEY "\": " NUMBER "}"};
    for (size_t count = 2; count > 0; count--) {
        struct sample_turn turn =
            call_sampler_render(l->sampler, (struct sample_call[]){call, call}, count);
        l->turn = turn.text;
        l->ends_as_answer = turn.ends_as_answer;
        if (words_find(&l->calls[0], l->turn))
            return true;
    }
    return false;
}

bool call_format_learn(struct call_format *format, struct call_sampler *sampler)
{
    *format = (struct call_format){0};
    struct learner l = {sampler, .format = format};
    sampler->has_name_in_id = !turn_render(&l);
    if ((sampler->has_name_in_id && !turn_render(&l)) || !layout_learn(&l) || !start_learn(&l))
        return false;
    end_learn(&l);
    format->has_name_in_id = sampler->has_name_in_id;
    return true;
}

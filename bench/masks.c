/* The CPU time that a mask costs for each token of a reply, the first time and once its grammar is
 * warm. The replies follow schemas, or are free text and tool calls under `auto`.
 *
 *   masks MODEL */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "bench/samples.h"
#include "runtime/allocator.h"
#include "runtime/clock.h"
#include "runtime/integer.h"
#include "text/grammar/mask_cache.h"
#include "text/reply/reply_grammar.h"

enum {
    MOST_TOKENS = 1024,
    TOOL_COUNT = 50,
    MAX_TOOL_BYTES = 512,
};

static const char records_schema[] =
    "{\"type\": \"array\", \"items\": {\"$ref\": \"#/$defs/p\"}, \"$defs\": {\"p\": "
    "{\"required\": [\"name\", \"age\"], \"properties\": {"
    "\"name\": {\"type\": \"string\", \"maxLength\": 40},"
    "\"age\": {\"type\": \"integer\", \"minimum\": 0, \"maximum\": 150},"
    "\"born\": {\"format\": \"date\"}, \"简介\": {\"type\": \"string\"},"
    "\"children\": {\"$ref\": \"#\"}}}}}";

static const char records_reply[] =
    "[\n  {\"name\": \"Ada Lovelace\", \"age\": 36, \"born\": \"1815-12-10\", \"简介\": "
    "\"她写下了第一"
    "个程序。 She saw that an engine might act upon other things besides number.\",\n"
    "   \"children\": [{\"name\": \"Byron\", \"age\": 26}, {\"name\": \"Anne\", \"age\": 80, "
    "\"children\": [{\"name\": \"Judith\", \"age\": 84, \"born\": \"1873-02-06\"}]}]}\n]";

#define SENTENCE "She saw that an engine might act upon other things besides number. "
#define PARAGRAPH "\"" SENTENCE SENTENCE SENTENCE SENTENCE SENTENCE SENTENCE SENTENCE SENTENCE "\""

/* A template that shows the tools, and writes each call `c` as given. */
#define TEMPLATE(call)                                                                    \
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"                   \
    "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}<tool_call>\n" call \
    "\n</tool_call>{% endfor %}{% endfor %}"

static const char json_template[] = TEMPLATE("{{ c.function | tojson }}");
static const char json_call[] =
    "<tool_call>\n{\"name\": \"tool_7\", \"arguments\": {\"path_7\": \"notes/ada.md\", "
    "\"line\": 12, \"text\": " PARAGRAPH "}}\n</tool_call>";

static const char tagged_template[] =
    TEMPLATE("<function={{ c.function.name }}>\n{% for k, v in c.function.arguments | items %}"
             "<parameter={{ k }}>\n{{ v if v is string else v | tojson }}\n</parameter>\n{% endfor "
             "%}</function>");
static const char tagged_call[] =
    "<tool_call>\n<function=tool_7>\n<parameter=path_7>\nnotes/ada.md\n</parameter>\n"
    "<parameter=line>\n12\n</parameter>\n<parameter=text>\n" PARAGRAPH "\n</parameter>\n"
    "</function>\n</tool_call>";

static const struct sample {
    const char *name;
    const char *reply;
    const char *schema;   /* or NULL */
    const char *template; /* if the request has tools */
} samples[] = {
    {"records", records_reply, .schema = records_schema},
    {"a long string", PARAGRAPH, .schema = "{\"maxLength\": 65535}"},
    {"nested repeats", PARAGRAPH, .schema = "{\"pattern\": \"^(.{1,80}\\\\s?){1,40}$\"}"},
    {"free text", PARAGRAPH " If a < b, " PARAGRAPH, .template = json_template},
    {"a call in JSON", json_call, .template = json_template},
    {"a call in tags", tagged_call, .template = tagged_template},
};

/* Tools of the size that a coding agent has, each with its own schema. NULL if memory ran out. */
static char *tools_make(struct arena *arena)
{
    char *text = arena_new(arena, TOOL_COUNT, MAX_TOOL_BYTES);
    for (int i = 0, size = 0; text && i < TOOL_COUNT; i++)
        size += snprintf(text + size, MAX_TOOL_BYTES,
                         "%s{\"function\": {\"name\": \"tool_%d\", \"parameters\": {\"required\": "
                         "[\"path_%d\"], \"properties\": {\"path_%d\": {\"type\": \"string\"}, "
                         "\"line\": {\"type\": \"integer\", \"minimum\": %d}, \"mode\": {\"enum\": "
                         "[\"add\", \"replace\"]}, \"text\": {\"type\": \"string\"}}}}}%s",
                         i ? "," : "[", i, i, i, i, i + 1 < TOOL_COUNT ? "" : "]");
    return text;
}

static uint64_t cpu_time_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * 1000 * NS_PER_MS + (uint64_t)now.tv_nsec;
}

static bool reply_follow(const char *name, struct mask_cache *cache, struct mask_query query,
                         uint32_t count, struct error *error)
{
    uint64_t samples_ns[MOST_TOKENS];
    uint64_t total_ns = 0;
    for (; query.output_count < count; query.output_count++) {
        uint64_t start_ns = cpu_time_ns();
        if (mask_cache_fill(cache, &query, UINT64_MAX, error) != MASK_MADE)
            return false;
        total_ns += samples_ns[query.output_count] = cpu_time_ns() - start_ns;
    }
    printf("%s: mean %.1f us a token, median %.1f, most %.1f\n", name,
           (double)total_ns / count / 1000, samples_percentile_us(samples_ns, count, 50),
           samples_percentile_us(samples_ns, count, 100));
    return true;
}

static bool masks_time(const struct codec *codec, const struct sample *sample, struct error *error)
{
    struct mask_cache cache = {
        .arena.allocator = &allocator_system,
        .trie = {codec_tokenizer(codec), codec_markup(codec),
                 .token_count = codec_token_count(codec)},
        .max_bytes = SIZE_MAX,
    };
    struct arena arena = {.allocator = &allocator_system};
    struct buffer tokens = {.allocator = &allocator_system};
    struct reply_style style;
    troupe_request reply = {.prompt = sample->reply, .prompt_size = strlen(sample->reply)};
    troupe_request request = {.json_schema = sample->schema,
                              .tools_json = sample->template ? tools_make(&arena) : NULL};
    /* The trie is built once for a model, so it is no part of a grammar's cost. */
    bool is_timed =
        ((!arena.failed && trie_build(&cache.trie, &cache.arena)) || error_no_memory(error)) &&
        codec_encode(codec, &reply, MOST_TOKENS, &tokens, NULL, error) &&
        reply_style_make(&style, codec, &request, &tokens, &arena, error);
    uint64_t start_ns = cpu_time_ns();
    const struct grammar *grammar =
        is_timed ? reply_grammar_make(&style, &request, GRAMMAR_MAX_EDGES, &arena, error) : NULL;
    is_timed = grammar;
    if (is_timed) {
        uint32_t count = (uint32_t)MIN(tokens.size / sizeof(int32_t), MOST_TOKENS);
        struct mask_query query = {
            grammar, (const int32_t *)tokens.bytes,
            .mask = arena_new(&arena, divide_up(cache.trie.token_count, 32), sizeof(uint32_t))};
        printf("%s: %u tokens, from a vocabulary of %u; compiled in %.2f ms\n", sample->name, count,
               cache.trie.token_count, (double)(cpu_time_ns() - start_ns) / NS_PER_MS);
        is_timed = reply_follow("cold", &cache, query, count, error) &&
                   reply_follow("warm", &cache, query, count, error);
    }
    mask_cache_free(&cache);
    buffer_free(&tokens);
    arena_free(&arena);
    return is_timed;
}

int main(int count, char **arguments)
{
    if (count != 2) {
        fprintf(stderr, "usage: %s MODEL, whose tokenizer adds no BOS\n", arguments[0]);
        return 2;
    }
    struct error error;
    bool is_timed = true;
    for (size_t i = 0; is_timed && i < COUNT_OF(samples); i++) {
        troupe_options options = {.model = arguments[1], .chat_template = samples[i].template};
        struct codec *codec = codec_load(&options, &allocator_system, &error);
        is_timed = codec && masks_time(codec, &samples[i], &error);
        codec_free(codec);
    }
    if (!is_timed)
        fprintf(stderr, "%s\n", error.message);
    return !is_timed;
}

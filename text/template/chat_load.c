/* Finds a model's templates and special tokens where transformers finds them. */
#include "runtime/allocator.h"
#include "runtime/byte_size.h"
#include "runtime/file.h"
#include "runtime/json_file.h"
#include "text/template/model_templates.h"
#include "text/template/special_tokens.h"

enum {
    TEMPLATE_MAX_BYTES = 1 << 20,
};

static const struct {
    const char *name; /* its name in the config's list of templates */
    const char *file;
} uses[TEMPLATE_USE_COUNT] = {
    [TEMPLATE_DEFAULT] = {"default", "chat_template.jinja"},
    [TEMPLATE_TOOL_USE] = {"tool_use", "additional_chat_templates/tool_use.jinja"},
};

/* The files that are open during loading. */
struct sources {
    const char *folder;
    json_t *config;
    json_t *tokens;
    json_t *processor;
    struct file_contents files[TEMPLATE_USE_COUNT];
    struct str texts[TEMPLATE_USE_COUNT]; /* `bytes` is NULL for an absent template */
    bool has_template;
    struct chat_template *into;
};

static struct str str_of_json(const json_t *string)
{
    return (struct str){.bytes = json_string_value(string), .size = json_string_length(string)};
}

static bool files_open(struct sources *sources, struct error *error)
{
    for (int use = 0; use < TEMPLATE_USE_COUNT; use++) {
        struct file_contents *file = &sources->files[use];
        if (!file_exists(sources->folder, uses[use].file))
            continue;
        if (!file_contents_read(file, sources->folder, uses[use].file, error))
            return false;
        sources->texts[use] =
            (struct str){.bytes = file->size ? file->bytes : "", .size = file->size};
        sources->has_template = true;
    }
    return true;
}

static bool named_templates_read(struct sources *sources, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *name = json_object_get(json_array_get(list, i), "name");
        const json_t *text = json_object_get(json_array_get(list, i), "template");
        if (!json_is_string(name) || !json_is_string(text))
            return false;
        for (int use = 0; use < TEMPLATE_USE_COUNT; use++)
            if (str_is(str_of_json(name), uses[use].name))
                sources->texts[use] = str_of_json(text);
        sources->has_template = true;
    }
    return true;
}

/* Reads the member chat_template of a JSON file, if it has one. */
static bool member_templates_read(struct sources *sources, const json_t *file, const char *name,
                                  struct error *error)
{
    const json_t *field = json_object_get(file, "chat_template");
    if (json_is_string(field)) {
        sources->texts[TEMPLATE_DEFAULT] = str_of_json(field);
        sources->has_template = true;
        return true;
    }
    if (!field || json_is_null(field) ||
        (json_is_array(field) && named_templates_read(sources, field)))
        return true;
    return error_set(error, TROUPE_CORRUPT,
                     "%s in %s: chat_template must be a string, or a list of objects "
                     "with a name and a template",
                     name, sources->folder);
}

/* A multimodal release may give its template only to the processor. */
static bool processor_templates_read(struct sources *sources, struct error *error)
{
    static const char *const names[] = {"processor_config.json", "chat_template.json"};
    for (size_t i = 0; !sources->has_template && i < COUNT_OF(names); i++) {
        json_decref(sources->processor);
        sources->processor = NULL;
        if (!json_file_load_optional(&sources->processor, sources->folder, names[i], error) ||
            !member_templates_read(sources, sources->processor, names[i], error))
            return false;
    }
    return true;
}

static bool sources_open(struct sources *sources, const char *given, struct error *error)
{
    sources->has_template = given;
    if (given)
        sources->texts[TEMPLATE_DEFAULT] = str_of(given);
    if (!json_file_load_optional(&sources->config, sources->folder, TOKENIZER_CONFIG_FILE, error) ||
        (!given && !files_open(sources, error)))
        return false;
    if (!sources->has_template &&
        !(member_templates_read(sources, sources->config, TOKENIZER_CONFIG_FILE, error) &&
          processor_templates_read(sources, error)))
        return false;
    return !sources->has_template ||
           (sources->tokens = special_tokens_read(sources->folder, sources->config, error)) != NULL;
}

static void sources_close(struct sources *sources)
{
    json_decref(sources->config);
    json_decref(sources->tokens);
    json_decref(sources->processor);
    for (int use = 0; use < TEMPLATE_USE_COUNT; use++)
        file_contents_free(&sources->files[use]);
}

static struct value string_copy(struct sandbox *box, struct str s)
{
    struct writer out = {.box = box};
    writer_add(&out, s);
    return value_string(box, writer_str(&out));
}

struct parse_job {
    struct str source;
    const struct statement **body;
};

static void parse_work(struct sandbox *box, void *argument)
{
    const struct parse_job *job = argument;
    if (job->source.size > TEMPLATE_MAX_BYTES)
        sandbox_fail(box, "it is %s, over the limit of %s", byte_size(job->source.size).text,
                     byte_size(TEMPLATE_MAX_BYTES).text);
    *job->body = syntax_parse(box, job->source);
}

/* Parses in a nested sandbox, so that a syntax error is stored and does not end the load. */
static void template_parse(struct sandbox *box, struct parsed_template *parsed, struct str source)
{
    struct error failure;
    struct sandbox inner = {.arena = box->arena, .error = &failure};
    parsed->present = true;
    size_t size = source.size > TEMPLATE_MAX_BYTES ? 0 : source.size;
    parsed->source = (struct str){
        .bytes = memcpy(sandbox_new(box, size + 1, 1), source.bytes, size), .size = size};
    if (sandbox_run(&inner, parse_work, &(struct parse_job){source, &parsed->body}))
        return;
    if (failure.status != TROUPE_TEMPLATE) {
        *box->error = failure;
        sandbox_abandon(box);
    }
    parsed->failure = memcpy(sandbox_new(box, 1, sizeof failure), &failure, sizeof failure);
}

static void load_work(struct sandbox *box, void *argument)
{
    const struct sources *sources = argument;
    struct chat_template *template = sources->into;
    template->special_tokens = value_dict(box, VALUE_DICT, 0).dict;
    const char *name;
    json_t *token;
    json_object_foreach(sources->tokens, name, token)
    {
        dict_set(box, template->special_tokens, string_copy(box, str_of(name)),
                 string_copy(box, str_of_json(token)));
    }
    for (int use = 0; use < TEMPLATE_USE_COUNT; use++)
        if (sources->texts[use].bytes)
            template_parse(box, &template->uses[use], sources->texts[use]);
}

static bool template_build(struct sources *sources, const troupe_allocator *allocator,
                           struct error *error)
{
    struct chat_template *template = allocator_new(allocator, 1, sizeof *template);
    if (!template)
        return error_no_memory(error);
    template->allocator = *allocator;
    template->arena.allocator = &template->allocator;
    sources->into = template;
    struct sandbox box = {.arena = &template->arena, .error = error};
    return sandbox_run(&box, load_work, sources);
}

static bool given_check(const struct chat_template *template, const char *source,
                        struct error *error)
{
    const struct error *failure = template->uses[TEMPLATE_DEFAULT].failure;
    if (!source[strspn(source, " \t\r\n")])
        return error_invalid(error, "chat_template", "--chat-template is empty");
    return !failure ||
           error_invalid(error, "chat_template", "--chat-template: %s", failure->message);
}

bool chat_template_load(struct chat_template **template, const char *folder, const char *source,
                        const troupe_allocator *allocator, struct error *error)
{
    struct sources sources = {.folder = folder};
    bool loaded = sources_open(&sources, source, error) &&
                  (!sources.has_template || template_build(&sources, allocator, error)) &&
                  (!source || given_check(sources.into, source, error));
    sources_close(&sources);
    if (!loaded)
        chat_template_free(sources.into);
    *template = loaded ? sources.into : NULL;
    return loaded;
}

void chat_template_wrap_content(struct chat_template *template, enum chat_role role, bool wraps)
{
    template->wraps_content[role] = wraps;
}

const char *chat_template_source(const struct chat_template *template)
{
    return template->uses[TEMPLATE_DEFAULT].source.bytes;
}

bool chat_template_mentions(const struct chat_template *template, const char *text)
{
    for (int use = 0; use < TEMPLATE_USE_COUNT; use++) {
        struct str source = template->uses[use].source;
        if (source.size > 0 && memmem(source.bytes, source.size, text, strlen(text)))
            return true;
    }
    return false;
}

void chat_template_free(struct chat_template *template)
{
    if (!template)
        return;
    troupe_allocator allocator = template->allocator;
    arena_free(&template->arena);
    allocator_free(&allocator, template);
}

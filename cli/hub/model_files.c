/* Visits a model's files by one set of rules, either in the cache alone or fetching from the
 * hub. */
#include "cli/hub/model_files.h"

#include <string.h>

#include "cli/base/alloc.h"
#include "cli/base/json.h"

#define INDEX_NAME "model.safetensors.index.json"
#define SINGLE_NAME "model.safetensors"

static const char *const text_files[] = {
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    NULL,
};

struct walk {
    struct repository *repository;
    bool is_online;
    const char *unknown_file;
};

static bool visit(struct walk *walk, const char *name, enum presence *presence,
                  struct failure *failure)
{
    if (walk->is_online)
        return repository_fetch(walk->repository, name, presence, failure);
    *presence = cache_presence(&walk->repository->cache, name);
    return true;
}

static bool require(struct walk *walk, const char *name, const char *remedy,
                    struct failure *failure)
{
    enum presence presence;
    return visit(walk, name, &presence, failure) &&
           (presence == PRESENCE_CACHED ||
            fail(failure, TROUPE_NOT_FOUND, "the repository has no %s. %s", name, remedy));
}

static bool prefer(struct walk *walk, const char *name, struct failure *failure)
{
    enum presence presence;
    if (!visit(walk, name, &presence, failure))
        return false;
    if (presence == PRESENCE_UNKNOWN && !walk->unknown_file)
        walk->unknown_file = name;
    return true;
}

/* NULL if the cache lacks the file, or if it is not JSON. */
static json_t *cached_json_load(const struct walk *walk, const char *name)
{
    SCOPED char *path = cache_file_path(&walk->repository->cache, name);
    return json_load_file(path, JSON_DECODE_INT_AS_REAL, NULL);
}

/* A multimodal release may give its template only to the processor. */
static bool walk_processor_files(struct walk *walk, struct failure *failure)
{
    json_t *config = cached_json_load(walk, "tokenizer_config.json");
    const json_t *member = json_object_get(config, "chat_template");
    bool has_template =
        (member && !json_is_null(member)) ||
        cache_presence(&walk->repository->cache, "chat_template.jinja") == PRESENCE_CACHED;
    json_decref(config);
    return has_template || (prefer(walk, "processor_config.json", failure) &&
                            prefer(walk, "chat_template.json", failure));
}

/* The repository's owner chooses the name, and it becomes a path in the cache, so it is checked. */
static bool is_file_name(const char *name, const char *suffix)
{
    size_t size = name ? strlen(name) : 0;
    for (size_t i = 0; i < size; i++) {
        if ((unsigned char)name[i] < ' ' || name[i] == '/' || name[i] == '\\')
            return false;
    }
    return size > strlen(suffix) && size < 256 && name[0] != '.' &&
           strcmp(name + size - strlen(suffix), suffix) == 0;
}

/* Adds each distinct shard to `shards`, as a key. */
static bool list_shards(const struct walk *walk, const char *index_name, json_t *shards,
                        struct failure *failure)
{
    json_t *index = cached_json_load(walk, index_name);
    json_t *map = json_object_get(index, "weight_map");
    bool ok = json_object_size(map) ||
              fail(failure, TROUPE_CORRUPT, "%s is not JSON with a weight_map", index_name);
    for (void *at = json_object_iter(map); ok && at; at = json_object_iter_next(map, at)) {
        const char *name = json_c_string(json_object_iter_value(at));
        ok = is_file_name(name, ".safetensors") ||
             fail(failure, TROUPE_CORRUPT,
                  "%s names \"%.200s\", which is not a .safetensors file beside it", index_name,
                  name ? name : "");
        if (ok)
            json_object_set_new(shards, name, json_true());
    }
    json_decref(index);
    return ok;
}

static bool walk_shards(struct walk *walk, const char *index_name, struct failure *failure)
{
    json_t *shards = alloc_check(json_object());
    bool ok = list_shards(walk, index_name, shards, failure);
    for (void *at = json_object_iter(shards); ok && at; at = json_object_iter_next(shards, at))
        ok = require(walk, json_object_iter_key(at), "Its index names that shard", failure);
    json_decref(shards);
    return ok;
}

static bool walk_named_weights(struct walk *walk, const char *name, struct failure *failure)
{
    bool is_index = is_file_name(name, ".safetensors.index.json");
    if (!is_index && !is_file_name(name, ".safetensors"))
        return fail(failure, TROUPE_UNSUPPORTED,
                    "transformers_weights in config.json names no safetensors file or index beside "
                    "it. Download the repository yourself, and give its folder");
    return require(walk, name, "Its config.json names that file", failure) &&
           (!is_index || walk_shards(walk, name, failure));
}

/* As in transformers, a single file wins over an index. */
static bool walk_usual_weights(struct walk *walk, struct failure *failure)
{
    if (!prefer(walk, SINGLE_NAME, failure))
        return false;
    if (cache_presence(&walk->repository->cache, SINGLE_NAME) == PRESENCE_CACHED)
        return true;
    enum presence index;
    if (!visit(walk, INDEX_NAME, &index, failure))
        return false;
    if (index != PRESENCE_CACHED)
        return fail(failure, TROUPE_NOT_FOUND,
                    "the repository has no " SINGLE_NAME ". Troupe reads safetensors, not .bin or "
                    "GGUF files: choose a repository that has them");
    return walk_shards(walk, INDEX_NAME, failure);
}

static bool walk_weights(struct walk *walk, struct failure *failure)
{
    json_t *config = cached_json_load(walk, "config.json");
    const json_t *named = json_object_get(config, "transformers_weights");
    bool ok = json_is_string(named) ? walk_named_weights(walk, json_c_string(named), failure)
                                    : walk_usual_weights(walk, failure);
    json_decref(config);
    return ok;
}

/* Old GPTQ and AWQ checkpoints keep their settings in these files. Few models have them, so a cache
 * that knows nothing of them still counts as complete. */
static bool walk_quantization_files(struct walk *walk, struct failure *failure)
{
    enum presence presence;
    return visit(walk, "quantize_config.json", &presence, failure) &&
           visit(walk, "quant_config.json", &presence, failure);
}

/* A required file comes first, to pin the commit, and the weights last, so that a repository which
 * cannot be used costs little. */
static bool walk_model(struct walk *walk, enum hub_need need, struct failure *failure)
{
    static const char not_a_model[] = "Choose one in the transformers format, with safetensors";
    static const char no_tokenizer[] = "Troupe needs it: choose a repository that has one";
    if (need != NEED_TOKENIZER && !require(walk, "config.json", not_a_model, failure))
        return false;
    if (need == NEED_CONFIG ? !prefer(walk, "tokenizer.json", failure)
                            : !require(walk, "tokenizer.json", no_tokenizer, failure))
        return false;
    for (const char *const *name = text_files; *name; name++) {
        if (!prefer(walk, *name, failure))
            return false;
    }
    if (!walk_processor_files(walk, failure))
        return false;
    if (need == NEED_TOKENIZER)
        return true;
    /* The loader must see an adapter, or it would run the base weights as the model. */
    return prefer(walk, "generation_config.json", failure) &&
           prefer(walk, "adapter_config.json", failure) && walk_quantization_files(walk, failure) &&
           (need == NEED_CONFIG || walk_weights(walk, failure));
}

bool model_files_are_cached(struct repository *repository, enum hub_need need,
                            const char **unknown_file)
{
    struct walk walk = {.repository = repository};
    struct failure missing;
    bool are_cached = walk_model(&walk, need, &missing);
    *unknown_file = walk.unknown_file;
    return are_cached;
}

bool model_files_fetch(struct repository *repository, enum hub_need need, struct failure *failure)
{
    struct walk walk = {.repository = repository, .is_online = true};
    return walk_model(&walk, need, failure);
}

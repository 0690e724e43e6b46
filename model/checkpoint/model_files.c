/* Finds the weights as transformers does, and explains a folder that lacks a file by what it holds
 * instead. */
#include "model/checkpoint/model_files.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#include "model/config/setting.h"
#include "runtime/integer.h"

#define ADAPTER_CONFIG "adapter_config.json"
#define GGUF_ADVICE                                                                      \
    "Troupe does not read GGUF. Use the model's original release, with config.json and " \
    "safetensors"
#define PICKLE_ADVICE                                                             \
    "Troupe does not read PyTorch pickles. Convert the model with transformers: " \
    "AutoModelForCausalLM.from_pretrained(FOLDER, dtype=\"auto\").save_pretrained(FOLDER)"

/* The first row that matches any file gives the advice. */
static const struct hint {
    const char *pattern;
    bool explains_config; /* it explains a missing config.json as well as missing weights */
    troupe_status status;
    const char *advice;
} hints[] = {
    {"model-*-of-*.safetensors", false, TROUPE_NOT_FOUND,
     "Download " MODEL_FILE_INDEX " too, which lists the shards"},
    {"pytorch_model*.bin", false, TROUPE_UNSUPPORTED, PICKLE_ADVICE},
    {"*.gguf", true, TROUPE_UNSUPPORTED, GGUF_ADVICE},
    {ADAPTER_CONFIG, true, TROUPE_UNSUPPORTED,
     "It is an adapter, not a whole model. Merge it into its base model first"},
    {"consolidated*", true, TROUPE_UNSUPPORTED,
     "It is in its publisher's own format. Use the model's Hugging Face release"},
    {"snapshots", true, TROUPE_NOT_FOUND,
     "It is an entry of the Hugging Face cache. Give one of the folders inside snapshots"},
    {"*.safetensors", false, TROUPE_NOT_FOUND,
     "If that file holds the whole model, rename it to " MODEL_FILE_WEIGHTS},
};

static bool hint_report(DIR *listing, const char *folder, const char *missing, bool is_config,
                        struct error *error)
{
    for (size_t i = 0; listing && i < COUNT_OF(hints); i++) {
        const struct hint *row = &hints[i];
        if (is_config && !row->explains_config)
            continue;
        rewinddir(listing);
        for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
            if (fnmatch(row->pattern, entry->d_name, 0) == 0)
                return error_set(error, row->status, "%.400s has no %s, but has %s. %s", folder,
                                 missing, entry->d_name, row->advice);
    }
    return error_set(error, TROUPE_NOT_FOUND,
                     "%.400s has no %s. Give the folder of a Hugging Face model, with config.json, "
                     "tokenizer.json and safetensors weights",
                     folder, missing);
}

static bool absence_report(const char *folder, bool is_config, struct error *error)
{
    DIR *listing = opendir(folder);
    if (!listing && errno == EACCES)
        return error_errno(error, errno, "cannot read the model folder %s", folder);
    hint_report(listing, folder, is_config ? MODEL_FILE_CONFIG : MODEL_FILE_WEIGHTS, is_config,
                error);
    if (listing)
        closedir(listing);
    return false;
}

bool model_files_config_check(const char *folder, struct error *error)
{
    struct stat status;
    if (stat(folder, &status) != 0)
        return error_errno(error, errno, "cannot open the model folder %s", folder);
    if (!S_ISDIR(status.st_mode) && fnmatch("*.gguf", folder, 0) == 0)
        return error_set(error, TROUPE_UNSUPPORTED, "%.400s: " GGUF_ADVICE, folder);
    if (!S_ISDIR(status.st_mode))
        return error_set(error, TROUPE_NOT_FOUND,
                         "%.400s is a file. Give the folder that holds the model's config.json",
                         folder);
    return file_exists(folder, MODEL_FILE_CONFIG) || absence_report(folder, true, error);
}

void model_files_watch_text_files(struct snapshot *snapshot)
{
    static const char *const names[] = {
        "tokenizer.json",     "tokenizer_config.json", "special_tokens_map.json",
        "added_tokens.json",  "chat_template.jinja",   "additional_chat_templates/tool_use.jinja",
        "chat_template.json", "processor_config.json",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        snapshot_has(snapshot, names[i]);
}

bool model_files_is_index(const char *name)
{
    return fnmatch("*.safetensors.index.json", name, 0) == 0;
}

bool model_files_is_inner_path(const json_t *name)
{
    const char *text = json_string_value(name);
    return text && *text && *text != '/' && strlen(text) == json_string_length(name) &&
           fnmatch("../*", text, 0) != 0 && !strstr(text, "/../");
}

static bool named_weights_check(struct snapshot *snapshot, const json_t *setting,
                                struct error *error)
{
    const char *name = json_string_value(setting);
    if (!model_files_is_inner_path(setting) ||
        (!model_files_is_index(name) && fnmatch("*.safetensors", name, 0) != 0))
        return error_set(error, TROUPE_CORRUPT,
                         "%.400s: transformers_weights in config.json must name a safetensors file "
                         "or index in that folder",
                         snapshot->folder);
    return snapshot_has(snapshot, name) ||
           error_set(error, TROUPE_NOT_FOUND,
                     "%.400s lacks %.200s, which transformers_weights in config.json names. "
                     "Download it into that folder",
                     snapshot->folder, name);
}

/* Transformers would apply the adapter, so the base weights alone would be another model. */
static bool adapter_refuse(struct snapshot *snapshot, struct error *error)
{
    return !snapshot_has(snapshot, ADAPTER_CONFIG) ||
           error_set(error, TROUPE_UNSUPPORTED,
                     "%.400s has " ADAPTER_CONFIG ", and Troupe does not apply adapters. Merge it "
                     "into its base model first, or move it away to run the base model alone",
                     snapshot->folder);
}

const char *model_files_weights_find(struct snapshot *snapshot, struct error *error)
{
    const json_t *config = snapshot_json(snapshot, MODEL_FILE_CONFIG, error);
    if (!config || !adapter_refuse(snapshot, error))
        return NULL;
    const json_t *named = setting_find(config, "transformers_weights");
    if (named)
        return named_weights_check(snapshot, named, error) ? json_string_value(named) : NULL;
    if (snapshot_has(snapshot, MODEL_FILE_WEIGHTS))
        return MODEL_FILE_WEIGHTS;
    if (snapshot_has(snapshot, MODEL_FILE_INDEX))
        return MODEL_FILE_INDEX;
    absence_report(snapshot->folder, false, error);
    return NULL;
}

bool model_files_weights_check(const char *folder, const troupe_allocator *allocator,
                               struct error *error)
{
    struct arena arena = {.allocator = allocator};
    struct snapshot snapshot;
    bool is_found = snapshot_init(&snapshot, folder, &arena, error) &&
                    model_files_weights_find(&snapshot, error);
    snapshot_close(&snapshot);
    arena_free(&arena);
    return is_found;
}

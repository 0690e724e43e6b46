/* Each digest is the first 8 bytes of a SHA-256. docs/batch.md describes what goes into them. */
#include "cli/commands/resume_key.h"

#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <jansson.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/base/alloc.h"
#include "cli/base/json.h"

enum {
    PIECE_BYTES = 4096,
    /* Sampled from each file, since reading all of a large model takes minutes. */
    WEIGHT_PIECES = 256,
};

static uint64_t digest_of(const char *bytes, size_t size)
{
    unsigned char sum[SHA256_DIGEST_LENGTH];
    alloc_check(SHA256((const unsigned char *)bytes, size, sum));
    uint64_t start;
    memcpy(&start, sum, sizeof start);
    return be64toh(start);
}

static bool is_weights(const char *name)
{
    return fnmatch("*.safetensors", name, FNM_PERIOD) == 0;
}

static int is_model_file(const struct dirent *entry)
{
    static const char *const names[] = {
        "added_tokens.json",       "chat_template.jinja", "config.json",
        "generation_config.json",  "quant_config.json",   "quantize_config.json",
        "special_tokens_map.json", "tokenizer.json",      "tokenizer_config.json",
        "tool_use.jinja",          "chat_template.json",  "processor_config.json",
    };
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (strcmp(entry->d_name, names[i]) == 0)
            return true;
    }
    return is_weights(entry->d_name) ||
           fnmatch("*.safetensors.index.json", entry->d_name, FNM_PERIOD) == 0;
}

/* Unlike alphasort, this gives the same order in every locale. */
static int entries_compare(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool file_append(struct buffer *contents, const char *folder, const char *name,
                        struct failure *failure)
{
    SCOPED char *path = alloc_format("%s/%s", folder, name);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status = {0};
    bool ok = descriptor >= 0 && fstat(descriptor, &status) == 0;
    off_t stride = is_weights(name) ? status.st_size / WEIGHT_PIECES : 0;
    if (stride < PIECE_BYTES)
        stride = PIECE_BYTES;
    buffer_format(contents, "%s %jd\n", name, (intmax_t)status.st_size);
    for (off_t offset = 0; ok && offset < status.st_size; offset += stride) {
        char piece[PIECE_BYTES];
        ssize_t size = pread(descriptor, piece, sizeof piece, offset);
        ok = size >= 0;
        if (ok)
            buffer_append(contents, piece, (size_t)size);
    }
    ok = ok || fail_errno(failure, errno, "cannot read %s", path);
    if (descriptor >= 0)
        close(descriptor);
    return ok;
}

/* With LongRoPE, --max-context chooses between two sets of factors. */
static bool has_longrope(const json_t *config)
{
    const json_t *text = json_object_get(config, "text_config");
    config = json_is_object(text) ? text : config;
    return json_object_get(json_object_get(config, "rope_scaling"), "long_factor") ||
           json_object_get(json_object_get(config, "rope_parameters"), "long_factor");
}

/* An option at its default adds nothing, so that a new option changes no existing digest. */
static void options_append(struct buffer *contents, const troupe_options *options,
                           const json_t *config)
{
    if (options->chat_template)
        buffer_format(contents, "--chat-template %s\n", options->chat_template);
    if (options->dtype && strcmp(options->dtype, "auto") != 0)
        buffer_format(contents, "--dtype %s\n", options->dtype);
    if (options->kv_dtype && strcmp(options->kv_dtype, "auto") != 0)
        buffer_format(contents, "--kv-dtype %s\n", options->kv_dtype);
    if (options->max_context && has_longrope(config))
        buffer_format(contents, "--max-context %" PRIu32 "\n", options->max_context);
    if (options->config_overrides_json)
        buffer_format(contents, "--model-config %s\n", options->config_overrides_json);
    if (options->quantize && strcmp(options->quantize, "none") != 0)
        buffer_format(contents, "--quantize %s\n", options->quantize);
    if (options->random_weights)
        buffer_format(contents, "--random-weights\n");
    if (options->template_kwargs_json)
        buffer_format(contents, "--template-vars %s\n", options->template_kwargs_json);
    if (options->trust_control_tokens)
        buffer_format(contents, "--trust-control-tokens\n");
}

static bool folder_append(struct buffer *contents, const char *folder, struct failure *failure)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, is_model_file, entries_compare);
    if (count < 0)
        return fail_errno(failure, errno, "cannot read the model folder %s", folder);
    bool ok = true;
    for (int i = 0; i < count; i++) {
        ok = ok && file_append(contents, folder, entries[i]->d_name, failure);
        free(entries[i]);
    }
    free(entries);
    return ok;
}

static bool subfolder_append(struct buffer *contents, const char *folder, const char *name,
                             size_t name_size, struct failure *failure)
{
    SCOPED char *path = alloc_format("%s/%.*s", folder, (int)name_size, name);
    return access(path, F_OK) != 0 || folder_append(contents, path, failure);
}

/* Covers the case where config.json puts the weights in a subfolder. */
static bool named_weights_append(struct buffer *contents, const char *folder, const json_t *config,
                                 struct failure *failure)
{
    const char *name = json_string_value(json_object_get(config, "transformers_weights"));
    const char *end = name ? strrchr(name, '/') : NULL;
    return !end || subfolder_append(contents, folder, name, (size_t)(end - name), failure);
}

bool resume_key_of_model(const char *folder, const troupe_options *options, json_t *defaults,
                         uint64_t *key, struct failure *failure)
{
    static const char templates[] = "additional_chat_templates";
    SCOPED char *path = alloc_format("%s/config.json", folder);
    json_t *config = json_load_file(path, JSON_DECODE_INT_AS_REAL, NULL);
    struct buffer contents = {0};
    bool ok = folder_append(&contents, folder, failure) &&
              subfolder_append(&contents, folder, templates, strlen(templates), failure) &&
              named_weights_append(&contents, folder, config, failure);
    options_append(&contents, options, config);
    if (json_object_size(defaults)) {
        SCOPED char *text = alloc_check(json_dumps(defaults, JSON_COMPACT | JSON_SORT_KEYS));
        buffer_format(&contents, "%s\n", text);
    }
    json_decref(config);
    *key = digest_of(contents.bytes, contents.size);
    buffer_free(&contents);
    return ok;
}

uint64_t resume_key_of_record(const struct record *record)
{
    struct buffer compact = json_without_space(record->text, record->size);
    uint64_t key = digest_of(compact.bytes, compact.size);
    buffer_free(&compact);
    return key;
}

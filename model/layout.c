/* Explains a folder that lacks a file by what it holds instead. */
#include "model/layout.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "runtime/file.h"
#include "runtime/integer.h"

#define GGUF_ADVICE                                                                      \
    "Troupe does not read GGUF. Use the model's original release, with config.json and " \
    "safetensors"
#define PICKLE_ADVICE                                                             \
    "Troupe does not read PyTorch pickles. Convert the model with transformers: " \
    "AutoModelForCausalLM.from_pretrained(FOLDER, dtype=\"auto\").save_pretrained(FOLDER)"

/* The first row that matches any file speaks. */
static const struct stand_in {
    const char *pattern;
    bool explains_config; /* as well as the lack of weights */
    troupe_status status;
    const char *advice;
} stand_ins[] = {
    {"model-*-of-*.safetensors", false, TROUPE_NOT_FOUND,
     "Download " LAYOUT_INDEX " too, which lists the shards"},
    {"pytorch_model*.bin", false, TROUPE_UNSUPPORTED, PICKLE_ADVICE},
    {"*.gguf", true, TROUPE_UNSUPPORTED, GGUF_ADVICE},
    {"adapter_config.json", true, TROUPE_UNSUPPORTED,
     "It is an adapter, not a whole model. Merge it into its base model first"},
    {"consolidated*", true, TROUPE_UNSUPPORTED,
     "It is in its publisher's own format. Use the model's Hugging Face release"},
    {"snapshots", true, TROUPE_NOT_FOUND,
     "It is an entry of the Hugging Face cache. Give one of the folders inside snapshots"},
    {"*.safetensors", false, TROUPE_NOT_FOUND,
     "If that file holds the whole model, rename it to " LAYOUT_WEIGHTS},
};

static bool stand_in_report(DIR *listing, const char *folder, const char *missing, bool is_config,
                            struct error *error)
{
    for (size_t i = 0; listing && i < COUNT_OF(stand_ins); i++) {
        const struct stand_in *row = &stand_ins[i];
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
    stand_in_report(listing, folder, is_config ? "config.json" : LAYOUT_WEIGHTS, is_config, error);
    if (listing)
        closedir(listing);
    return false;
}

bool layout_config_check(const char *folder, struct error *error)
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
    return file_exists(folder, "config.json") || absence_report(folder, true, error);
}

bool layout_weights_check(const char *folder, struct error *error)
{
    return file_exists(folder, LAYOUT_INDEX) || file_exists(folder, LAYOUT_WEIGHTS) ||
           absence_report(folder, false, error);
}

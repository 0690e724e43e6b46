/* Reads tokenizer_config.json's tokens, and then those of special_tokens_map.json over them. */
#include "text/template/special_tokens.h"

#include <string.h>

#include "runtime/json_file.h"

#define SUFFIX "_token"

/* A token is a string, or an object with a content. A null unsets it. */
static bool token_add(json_t *tokens, const char *name, json_t *token)
{
    json_t *text = json_is_object(token) ? json_object_get(token, "content") : token;
    if (json_is_null(text))
        json_object_del(tokens, name);
    return !json_is_string(text) || json_object_set(tokens, name, text) == 0;
}

static bool tokens_add(json_t *tokens, json_t *file)
{
    bool is_added = true;
    const char *name;
    json_t *token;
    json_object_foreach(file, name, token)
    {
        size_t size = strlen(name);
        if (size >= strlen(SUFFIX) && strcmp(name + size - strlen(SUFFIX), SUFFIX) == 0)
            is_added &= token_add(tokens, name, token);
    }
    json_t *extra = json_object_get(file, "extra_special_tokens");
    json_object_foreach(extra, name, token)
    {
        is_added &= token_add(tokens, name, token);
    }
    return is_added;
}

json_t *special_tokens_read(const char *folder, json_t *config, struct error *error)
{
    /* A config that lists its added tokens is newer than special_tokens_map.json, and is
     * complete. */
    json_t *map = NULL;
    if (!json_object_get(config, "added_tokens_decoder") &&
        !json_file_load_optional(&map, folder, "special_tokens_map.json", error))
        return NULL;
    json_t *tokens = json_object();
    bool is_read = tokens && tokens_add(tokens, config) && tokens_add(tokens, map);
    json_decref(map);
    if (is_read)
        return tokens;
    json_decref(tokens);
    error_no_memory(error);
    return NULL;
}

/* Adds tokens in transformers' order: first the numbered tokens, by id, and then the special tokens
 * that are still missing. A repeated token takes the later flags, except that a special token stays
 * special. */
#include "text/tokenizer/token_files.h"

#include <stdlib.h>

#include "runtime/buffer.h"
#include "runtime/integer.h"
#include "runtime/json_file.h"
#include "text/tokenizer/fields.h"

#define CONFIG_FILE "tokenizer_config.json"
#define MAP_FILE "special_tokens_map.json"
#define ADDED_FILE "added_tokens.json"
#define DECODER_KEY "added_tokens_decoder"
#define EXTRA_KEY "extra_special_tokens"
#define OLD_EXTRA_KEY "additional_special_tokens"

static const char *const standard_names[] = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token",
};

struct numbered {
    int32_t id;
    json_t *token;
};

/* A token is a string, or an object with a content and flags. */
struct merger {
    json_t *entries;        /* tokenizer.json's "added_tokens" */
    json_t *by_content;     /* the same entries, keyed by content */
    json_t *named;          /* special tokens by name, such as eos_token */
    json_t *extra;          /* a list of special tokens that have no name */
    struct buffer numbered; /* holds struct numbered, each with a reference to its token */
    bool is_out_of_memory;
    struct error *error;
};

/* Takes ownership of `value`. */
static void member_set(struct merger *m, json_t *object, const char *key, json_t *value)
{
    m->is_out_of_memory |= json_object_set_new(object, key, value) != 0;
}

static json_t *token_content(json_t *token)
{
    json_t *content = json_is_object(token) ? json_object_get(token, "content") : token;
    return json_string_length(content) > 0 ? content : NULL;
}

static json_t *entry_find(const struct merger *m, json_t *token)
{
    const char *content = json_string_value(token_content(token));
    return content ? json_object_get(m->by_content, content) : NULL;
}

static bool token_add(struct merger *m, json_t *token, bool is_special)
{
    static const char *const flags[] = {"normalized", "single_word", "lstrip", "rstrip"};
    json_t *content = token_content(token);
    if (!content)
        return true;
    json_t *entry = entry_find(m, token);
    if (!entry) {
        entry = json_pack("{sO}", "content", content);
        member_set(m, m->by_content, json_string_value(content), entry);
        m->is_out_of_memory = m->is_out_of_memory || json_array_append(m->entries, entry) != 0;
    }
    bool says_special = false;
    if (m->is_out_of_memory || !field_flag(token, "special", &says_special, m->error))
        return false;
    is_special |= says_special;
    if (is_special)
        member_set(m, entry, "special", json_true());
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        bool flag = i == 0 && !is_special;
        if (!field_flag(token, flags[i], &flag, m->error))
            return false;
        member_set(m, entry, flags[i], json_boolean(flag));
    }
    return true;
}

/* ---- Special tokens ---- */

static void named_read(struct merger *m, json_t *file)
{
    const char *name;
    json_t *token;
    json_object_foreach(file, name, token)
    {
        size_t size = strlen(name);
        if (size > 6 && strcmp(name + size - 6, "_token") == 0)
            member_set(m, m->named, name, json_incref(token));
    }
    json_t *extra = json_object_get(file, EXTRA_KEY);
    if (json_is_object(extra))
        m->is_out_of_memory |= json_object_update(m->named, extra) != 0;
}

static void extra_read(struct merger *m, json_t *list)
{
    if (json_is_array(list))
        m->is_out_of_memory |= json_array_extend(m->extra, list) != 0;
}

/* Either file may be NULL. The old key counts only where the new one is absent. */
static void specials_read(struct merger *m, json_t *config, json_t *map)
{
    for (size_t i = 0; i < COUNT_OF(standard_names); i++)
        member_set(m, m->named, standard_names[i], json_null());
    named_read(m, config);
    named_read(m, map);
    json_t *extra = json_object_get(config, EXTRA_KEY);
    extra = extra ? extra : json_object_get(config, OLD_EXTRA_KEY);
    extra_read(m, extra);
    extra_read(m, json_object_get(map, EXTRA_KEY));
    if (!json_is_array(extra) && !json_is_array(json_object_get(map, EXTRA_KEY)))
        extra_read(m, json_object_get(map, OLD_EXTRA_KEY));
}

static bool is_named(const struct merger *m, json_t *token)
{
    const char *name;
    json_t *named;
    json_object_foreach(m->named, name, named)
    {
        if (json_equal(token_content(named), token_content(token)))
            return true;
    }
    return false;
}

static bool is_extra(const struct merger *m, json_t *token)
{
    for (size_t i = 0; i < json_array_size(m->extra); i++) {
        if (json_equal(token_content(json_array_get(m->extra, i)), token_content(token)))
            return true;
    }
    return false;
}

static bool specials_add(struct merger *m, bool is_old_layout)
{
    const char *name;
    json_t *token;
    json_object_foreach(m->named, name, token)
    {
        json_t *entry = entry_find(m, token);
        if (entry && is_old_layout)
            member_set(m, entry, "special", json_true());
        if (!entry && !token_add(m, token, true))
            return error_wrap(m->error, "%.60s", name);
    }
    for (size_t i = 0; i < json_array_size(m->extra); i++) {
        token = json_array_get(m->extra, i);
        if (!entry_find(m, token) && !token_add(m, token, json_is_string(token)))
            return error_wrap(m->error, "special token %zu", i);
    }
    return true;
}

/* ---- Numbered tokens ---- */

/* Takes ownership of `token`. */
static void numbered_append(struct merger *m, int32_t id, json_t *token)
{
    if (!token ||
        !buffer_append(&m->numbered, &(struct numbered){id, token}, sizeof(struct numbered))) {
        m->is_out_of_memory = true;
        json_decref(token);
    }
}

static bool decoder_read(struct merger *m, json_t *decoder)
{
    if (!json_is_object(decoder))
        return error_set(m->error, TROUPE_CORRUPT, DECODER_KEY " must map ids to tokens");
    const char *key;
    json_t *token;
    json_object_foreach(decoder, key, token)
    {
        size_t digits = strspn(key, "0123456789");
        if (digits == 0 || digits > 9 || key[digits] ||
            !json_is_string(json_object_get(token, "content")))
            return error_set(m->error, TROUPE_CORRUPT,
                             DECODER_KEY "[\"%.40s\"] must be like \"7\": {\"content\": ...}", key);
        numbered_append(m, (int32_t)strtol(key, NULL, 10), json_incref(token));
    }
    return true;
}

static bool id_is_listed(const struct merger *m, int32_t id)
{
    for (size_t i = 0; i < json_array_size(m->entries); i++) {
        if (field_id(json_object_get(json_array_get(m->entries, i), "id")) == id)
            return true;
    }
    return false;
}

/* If tokenizer.json lists the same token or id, tokenizer.json wins. */
static bool added_file_read(struct merger *m, json_t *added)
{
    const char *content;
    json_t *id;
    json_object_foreach(added, content, id)
    {
        if (field_id(id) < 0)
            return error_set(m->error, TROUPE_CORRUPT,
                             "the id of \"%.60s\" in " ADDED_FILE " must be a whole number",
                             content);
        if (!json_object_get(m->by_content, content) && !id_is_listed(m, field_id(id)))
            numbered_append(m, field_id(id), json_string(content));
    }
    return true;
}

static int numbered_compare(const void *a, const void *b)
{
    return ((const struct numbered *)a)->id - ((const struct numbered *)b)->id;
}

static bool numbered_add(struct merger *m)
{
    struct numbered *list = (struct numbered *)m->numbered.bytes;
    size_t count = m->numbered.size / sizeof *list;
    if (count > 0)
        qsort(list, count, sizeof *list, numbered_compare);
    for (size_t i = 0; i < count; i++) {
        json_t *token = list[i].token;
        if (!token_add(m, token,
                       is_named(m, token) || (json_is_string(token) && is_extra(m, token))))
            return error_wrap(m->error, DECODER_KEY "[\"%d\"]", list[i].id);
    }
    return true;
}

/* ---- Merging the files ---- */

static bool files_merge(struct merger *m, const char *folder)
{
    json_t *config = NULL;
    json_t *map = NULL;
    json_t *added = NULL;
    bool is_merged = json_file_load_optional(&config, folder, CONFIG_FILE, m->error);
    if (json_is_true(json_object_get(config, "split_special_tokens")))
        is_merged = error_set(
            m->error, TROUPE_UNSUPPORTED,
            "%s: split_special_tokens in " CONFIG_FILE " is not supported. Remove it", folder);
    json_t *decoder = json_object_get(config, DECODER_KEY);
    is_merged =
        is_merged && (decoder || (json_file_load_optional(&map, folder, MAP_FILE, m->error) &&
                                  json_file_load_optional(&added, folder, ADDED_FILE, m->error)));
    if (is_merged) {
        specials_read(m, config, map);
        is_merged = ((decoder ? decoder_read(m, decoder) : added_file_read(m, added)) &&
                     numbered_add(m) && specials_add(m, !decoder)) ||
                    error_wrap(m->error, "%s in %s is damaged (fetch it again)",
                               decoder ? CONFIG_FILE : "a list of tokens", folder);
    }
    json_decref(config);
    json_decref(map);
    json_decref(added);
    return is_merged;
}

static void entries_index(struct merger *m)
{
    for (size_t i = 0; i < json_array_size(m->entries); i++) {
        json_t *entry = json_array_get(m->entries, i);
        const char *content = json_string_value(json_object_get(entry, "content"));
        if (content)
            member_set(m, m->by_content, content, json_incref(entry));
    }
}

bool token_files_apply(json_t *root, const char *folder, json_t **end_token,
                       const troupe_allocator *allocator, struct error *error)
{
    *end_token = NULL;
    if (!field_get(root, "added_tokens") &&
        json_object_set_new(root, "added_tokens", json_array()) != 0)
        return error_no_memory(error);
    if (!json_is_array(field_get(root, "added_tokens")))
        return true; /* added_tokens_load will refuse it */
    struct merger m = {
        .entries = json_object_get(root, "added_tokens"),
        .by_content = json_object(),
        .named = json_object(),
        .extra = json_array(),
        .numbered.allocator = allocator,
        .error = error,
    };
    *error = error_out_of_memory; /* the error, unless a failure sets another */
    entries_index(&m);
    bool is_applied = files_merge(&m, folder);
    *end_token = json_incref(token_content(json_object_get(m.named, "eos_token")));
    for (size_t i = 0; i < m.numbered.size / sizeof(struct numbered); i++)
        json_decref(((struct numbered *)m.numbered.bytes)[i].token);
    buffer_free(&m.numbered);
    json_decref(m.by_content);
    json_decref(m.named);
    json_decref(m.extra);
    return m.is_out_of_memory ? error_no_memory(error) : is_applied;
}

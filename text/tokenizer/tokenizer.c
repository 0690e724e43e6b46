/* Loads tokenizer.json part by part, and answers questions about its tokens. */
#include "text/tokenizer/tokenizer.h"

#include "runtime/file.h"
#include "runtime/json_file.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/token_files.h"

static const char file_name[] = "tokenizer.json";

/* "truncation" and "padding" are left unread: transformers resets them on every call. */
static bool parts_load(struct tokenizer *tokenizer, const json_t *root, struct error *error)
{
    struct arena *arena = &tokenizer->arena;
    struct vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    const json_t *added = field_get(root, "added_tokens");
    if (!bpe_load(&tokenizer->bpe, field_get(root, "model"), json_array_size(added), arena, error))
        return error_wrap(error, "model");
    if (!transforms_load_normalizer(&tokenizer->normalizer, field_get(root, "normalizer"), arena,
                                    error))
        return error_wrap(error, "normalizer");
    if (!transforms_load_pre_tokenizer(&tokenizer->pre_tokenizer, field_get(root, "pre_tokenizer"),
                                       arena, error))
        return error_wrap(error, "pre_tokenizer");
    if (!added_tokens_load(&tokenizer->added, added, &tokenizer->normalizer, vocabulary, arena,
                           error))
        return false;
    if (!post_processor_load(&tokenizer->post_processor, field_get(root, "post_processor"),
                             vocabulary, arena->allocator, error))
        return error_wrap(error, "post_processor");
    if (!decoder_load(field_get(root, "decoder"), vocabulary, &tokenizer->added,
                      &tokenizer->strips_first_space, arena, error))
        return error_wrap(error, "decoder");
    return true;
}

static bool format_check(const char *folder, struct error *error)
{
    static const char *const others[] = {"tokenizer.model", "vocab.json", NULL};
    if (file_exists(folder, file_name))
        return true;
    for (const char *const *other = others; *other; other++) {
        if (file_exists(folder, *other))
            return error_set(error, TROUPE_UNSUPPORTED,
                             "%s has %s but no %s; write one with transformers: "
                             "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
                             folder, *other, file_name);
    }
    return true;
}

static struct tokenizer *tokenizer_build(const json_t *root, const troupe_allocator *allocator,
                                         struct error *error)
{
    struct arena arena = {.allocator = allocator};
    struct tokenizer *tokenizer = arena_new(&arena, 1, sizeof *tokenizer);
    if (!tokenizer) {
        error_no_memory(error);
        return NULL;
    }
    tokenizer->arena = arena;
    tokenizer->end_token = -1;
    if (parts_load(tokenizer, root, error))
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

struct tokenizer *tokenizer_load(const char *folder, const troupe_allocator *allocator,
                                 struct error *error)
{
    struct path path;
    if (!path_join(&path, folder, file_name, error) || !format_check(folder, error))
        return NULL;
    json_t *root = json_file_load(folder, file_name, error);
    if (!root)
        return NULL;
    json_t *end_token;
    bool is_applied = token_files_apply(root, folder, &end_token, allocator, error);
    struct tokenizer *tokenizer = is_applied ? tokenizer_build(root, allocator, error) : NULL;
    if (tokenizer && end_token)
        tokenizer->end_token =
            tokenizer_find(tokenizer, json_string_value(end_token), json_string_length(end_token));
    json_decref(end_token);
    json_decref(root);
    if (is_applied && !tokenizer)
        error_prepend(error,
                      error->status == TROUPE_CORRUPT ? "%s is damaged (fetch it again)" : "%s",
                      path.text);
    return tokenizer;
}

void tokenizer_free(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    transforms_free(&tokenizer->normalizer);
    transforms_free(&tokenizer->pre_tokenizer);
    post_processor_free(&tokenizer->post_processor);
    arena_free(&tokenizer->arena);
}

void tokenizer_add_control(struct tokenizer *tokenizer, int32_t id)
{
    tokenizer->bpe.vocabulary.tokens[id].is_control = true;
}

uint32_t tokenizer_token_count(const struct tokenizer *tokenizer)
{
    return tokenizer->bpe.vocabulary.count;
}

const struct token *tokenizer_token(const struct tokenizer *tokenizer, int32_t id)
{
    const struct vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    bool exists = (uint32_t)id < vocabulary->count && vocabulary->tokens[id].spelling;
    return exists ? &vocabulary->tokens[id] : NULL;
}

int32_t tokenizer_find(const struct tokenizer *tokenizer, const char *spelling, size_t size)
{
    return vocabulary_find(&tokenizer->bpe.vocabulary, spelling, size);
}

int32_t tokenizer_end_token(const struct tokenizer *tokenizer)
{
    return tokenizer->end_token;
}

bool tokenizer_strips_first_space(const struct tokenizer *tokenizer)
{
    return tokenizer->strips_first_space;
}

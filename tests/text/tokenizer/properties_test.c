/* What holds for any input: seeded, very long, damaged, and from a real model. */
#include <pthread.h>

#include "runtime/integer.h"
#include "tests/text/tokenizer/encoding.h"
#include "text/tokenizer/detokenizer.h"

TestSuite(properties, .timeout = 120);

static struct buffer text_draw(unsigned seed)
{
    static const char *const fragments[] = {
        "a", "b", "c", "he", "ll", " ", "  ", "\n", "12", "你", "😀", "é", "<", "s>", "/", "",
    };
    struct buffer text = {.allocator = &allocator_system};
    for (int count = 1 + rand_r(&seed) % 40; count > 0; count--) {
        const char *fragment = fragments[rand_r(&seed) % COUNT_OF(fragments)];
        buffer_append(&text, fragment, MAX(strlen(fragment), 1));
    }
    return text;
}

/* Whether the tokens that are not special spell the text. Frees them. */
static bool decodes_to(const struct tokenizer *tokenizer, struct buffer *tokens, const char *text,
                       size_t size)
{
    struct detokenizer state = {.strips_space = tokenizer_strips_first_space(tokenizer)};
    struct buffer decoded = {.allocator = &allocator_system};
    for (size_t i = 0; i < tokens->size / sizeof(int32_t); i++) {
        const struct token *token = tokenizer_token(tokenizer, ((int32_t *)tokens->bytes)[i]);
        if (!token->is_special)
            detokenizer_push(&state, token, &decoded);
    }
    detokenizer_finish(&state, &decoded);
    bool is_same = decoded.size == size && (size == 0 || memcmp(decoded.bytes, text, size) == 0);
    buffer_free(&decoded);
    buffer_free(tokens);
    return is_same;
}

/* Returns the tokenizer if every text made the round trip, and otherwise NULL. */
static void *round_trips_run(void *tokenizer)
{
    bool all_same = true;
    for (unsigned seed = 0; all_same && seed < 3000; seed++) {
        struct error error;
        struct marked_text chat = {text_draw(seed), {.allocator = &allocator_system}};
        memset(buffer_extend(&chat.from_caller, chat.text.size), 1, chat.text.size);
        struct buffer tokens = {.allocator = &allocator_system};
        all_same = tokenizer_encode_chat(tokenizer, &chat, SIZE_MAX, &tokens, &error) &&
                   decodes_to(tokenizer, &tokens, chat.text.bytes, chat.text.size);
        if (!all_same)
            fprintf(stderr, "text_draw(%u) did not come back\n", seed);
        marked_text_free(&chat);
    }
    return all_same ? tokenizer : NULL;
}

Test(properties, callers_text_comes_back_whole_on_every_thread)
{
    const char *const bases[] = {SAMPLE_BYTE_LEVEL, SAMPLE_SENTENCEPIECE};
    for (size_t i = 0; i < COUNT_OF(bases); i++) {
        struct tokenizer *tokenizer = sample_load(bases[i], "{}");
        pthread_t thread;
        void *result;
        cr_assert_eq(pthread_create(&thread, NULL, round_trips_run, tokenizer), 0);
        cr_expect(round_trips_run(tokenizer));
        pthread_join(thread, &result);
        cr_expect(result);
        tokenizer_free(tokenizer);
    }
}

/* Anything quadratic would take hours over these. */
Test(properties, megabyte_of_one_thing_is_encoded)
{
    static const struct {
        const char *unit;
        size_t token_count;
    } cases[] = {{"aaaa", 2}, {"    ", 4}, {"\u0301\u0323", 4}, {"<s<s", 4}, {"\t\t\t\t", 4}};
    struct tokenizer *tokenizer =
        sample_load(SAMPLE_BYTE_LEVEL, "{'added_tokens': [{'content': '<s>', 'lstrip': true},"
                                       " {'content': '\\t', 'lstrip': true, 'rstrip': true}]}");
    const size_t unit_count = 1 << 18;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer text = {.allocator = &allocator_system};
        for (size_t unit = 0; unit < unit_count; unit++)
            buffer_append(&text, cases[i].unit, 4);
        struct buffer tokens = prompt_tokens(tokenizer, text.bytes, text.size);
        cr_expect_eq(tokens.size / sizeof(int32_t), unit_count * cases[i].token_count, "case %zu",
                     i);
        buffer_free(&tokens);
        buffer_free(&text);
    }
    tokenizer_free(tokenizer);
}

/* Puts a value of some other kind in place of one member, at any depth. */
static void member_spoil(json_t *parent, unsigned *seed)
{
    json_t *others = sample_json("[null, true, 0, 257, -1, 0.5, '', 'a', 'Sequence', [], {}]");
    json_t *other = json_array_get(others, rand_r(seed) % json_array_size(others));
    for (;;) {
        size_t index = rand_r(seed) % (json_array_size(parent) + json_object_size(parent));
        void *member = json_object_iter(parent);
        for (size_t i = 0; member && i < index; i++)
            member = json_object_iter_next(parent, member);
        json_t *child = member ? json_object_iter_value(member) : json_array_get(parent, index);
        if (json_array_size(child) + json_object_size(child) > 0 && rand_r(seed) % 8) {
            parent = child;
            continue;
        }
        cr_assert_not(member ? json_object_iter_set(parent, member, other)
                             : json_array_set(parent, index, other));
        json_decref(others);
        return;
    }
}

Test(properties, damaged_file_is_refused_or_still_works)
{
    for (unsigned seed = 0; seed < 600; seed++) {
        struct path folder =
            sample_write(seed % 2 ? SAMPLE_BYTE_LEVEL : SAMPLE_SENTENCEPIECE, "{}");
        struct path file;
        struct error error;
        cr_assert(path_join(&file, folder.text, "tokenizer.json", &error));
        json_t *root = json_load_file(file.text, 0, NULL);
        member_spoil(root, &(unsigned){seed});
        cr_assert_eq(json_dump_file(root, file.text, 0), 0);
        json_decref(root);

        struct tokenizer *tokenizer = tokenizer_load(folder.text, &allocator_system, &error);
        if (tokenizer) {
            struct buffer text = text_draw(seed);
            struct buffer tokens = prompt_tokens(tokenizer, text.bytes, text.size);
            for (size_t i = 0; i < tokens.size / sizeof(int32_t); i++)
                cr_assert(tokenizer_token(tokenizer, ((int32_t *)tokens.bytes)[i]), "%u", seed);
            buffer_free(&tokens);
            buffer_free(&text);
        } else {
            cr_assert(error.status == TROUPE_CORRUPT || error.status == TROUPE_UNSUPPORTED,
                      "seed %u: %s", seed, error.message);
        }
        tokenizer_free(tokenizer);
        folder_remove(&folder);
    }
}

/* The expected ids lack the BOS. Returns the next line. */
static const char *expect_ids(const struct buffer *tokens, const char *line, size_t index)
{
    for (size_t i = 1; i < tokens->size / sizeof(int32_t); i++) {
        char *end;
        cr_assert_neq(*line, '\n', "case %zu has too many tokens", index);
        cr_assert_eq(((int32_t *)tokens->bytes)[i], strtol(line, &end, 10), "case %zu", index);
        line = end;
    }
    cr_assert_eq(*line, '\n', "case %zu has too few tokens", index);
    return line + 1;
}

Test(properties, llama_2_gives_the_published_tokens_and_the_text_back)
{
    static const char divider[] = "\n__ggml_vocab_test__\n";
    struct path model;
    struct path cases;
    if (!folder_of_test_data(&model, "tokenizers/llama-2") ||
        !folder_of_test_data(&cases, "tokenizers/expected"))
        cr_skip_test("TROUPE_TEST_DATA is not set");
    struct error error;
    struct file_contents texts;
    struct file_contents ids;
    struct tokenizer *tokenizer = tokenizer_load(model.text, &allocator_system, &error);
    cr_assert(tokenizer, "%s", error.message);
    cr_assert(file_contents_read(&texts, cases.text, "ggml-vocab-llama-spm.gguf.inp", &error));
    cr_assert(file_contents_read(&ids, cases.text, "ggml-vocab-llama-spm.gguf.out", &error));

    size_t count = 0;
    const char *line = ids.bytes;
    const char *end;
    for (const char *text = texts.bytes;
         (end = memmem(text, texts.size - (size_t)(text - texts.bytes), divider, strlen(divider)));
         text = end + strlen(divider), count++) {
        struct buffer tokens = prompt_tokens(tokenizer, text, (size_t)(end - text));
        line = expect_ids(&tokens, line, count);
        cr_expect(decodes_to(tokenizer, &tokens, text, (size_t)(end - text)), "case %zu", count);
    }
    cr_expect_eq(count, 46);
    file_contents_free(&texts);
    file_contents_free(&ids);
    tokenizer_free(tokenizer);
}

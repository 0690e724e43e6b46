/* What loading refuses, and how it says so. */
#include "runtime/integer.h"
#include "tests/support/test_allocator.h"
#include "tests/text/tokenizer/encoding.h"

TestSuite(load, .timeout = 60);

struct refusal {
    const char *changes;
    const char *words;
};

static void expect_refusal(const char *changes, troupe_status status, const char *words)
{
    struct error error;
    cr_assert_null(sample_try(SAMPLE_SENTENCEPIECE, changes, &error), "took %s", changes);
    cr_expect_eq(error.status, status, "%s", error.message);
    cr_expect(strstr(error.message, "tokenizer.json") && strstr(error.message, words),
              "no \"%s\" in: %s", words, error.message);
}

Test(load, what_is_not_implemented_is_refused_by_name)
{
    static const struct refusal cases[] = {
        {"{'model': {'type': 'Unigram'}}", "model: type \"Unigram\""},
        {"{'model': {'dropout': 0.1}}", "dropout"},
        {"{'model': {'end_of_word_suffix': '</w>'}}", "end_of_word_suffix"},
        {"{'model': {'continuing_subword_prefix': '##'}}", "continuing_subword_prefix"},
        {"{'normalizer': {'type': 'NFKC'}}", "normalizer: type \"NFKC\""},
        {"{'normalizer': {'type': 'Replace', 'pattern': {'Regex': ' +'}}}", "Regex"},
        {"{'pre_tokenizer': {'type': 'Whitespace'}}", "pre_tokenizer: type \"Whitespace\""},
        {"{'pre_tokenizer': {'type': 'Split', 'behavior': 'Doubled'}}", "Doubled"},
        {"{'pre_tokenizer': {'type': 'Metaspace', 'replacement': '_', 'prepend_scheme': 'odd'}}",
         "prepend_scheme"},
        {"{'post_processor': {'type': 'BertProcessing'}}", "BertProcessing"},
        {"{'post_processor': {'single': []}}", "exactly once"},
        {"{'decoder': null}", "decoder"},
        {"{'decoder': {'type': 'WordPiece'}}", "WordPiece"},
        {"{'decoder': {'decoders': [{'type': 'Fuse'}, {'type': 'ByteFallback'}]}}", "order"},
        {"{'decoder': {'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0}}", "after Fuse"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(cases[i].changes, TROUPE_UNSUPPORTED, cases[i].words);
}

Test(load, pattern_that_the_engines_read_differently_is_refused)
{
    static const char *const patterns[] = {
        "\\\\w+", "\\\\p{Han}", "a$", "[a-z&&b]", "[[:alpha:]]", "a{1,2}+", "(?m:.)", "a*", "",
    };
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        char changes[128];
        snprintf(changes, sizeof changes,
                 "{'pre_tokenizer': {'type': 'Split', 'behavior': 'Isolated',"
                 " 'pattern': {'Regex': '%s'}}}",
                 patterns[i]);
        expect_refusal(changes, TROUPE_UNSUPPORTED, "pattern");
    }
}

Test(load, damage_is_named)
{
    static const struct refusal cases[] = {
        {"{'model': null}", "model"},
        {"{'model': {'vocab': []}}", "vocab"},
        {"{'model': {'vocab': {'q': -1}}}", "the id of \"q\""},
        {"{'model': {'vocab': {'q': 1e12}}}", "the id of \"q\""},
        {"{'model': {'vocab': {'q': 256}}}", "both have id 256"},
        {"{'model': {'merges': ['a b', 'ab']}}", "merges[1]: expected two tokens"},
        {"{'model': {'merges': ['a b', ['b', 'a']]}}", "\"ba\" is not in the vocabulary"},
        {"{'model': {'fuse_unk': 'yes'}}", "fuse_unk"},
        {"{'added_tokens': [{'content': 7}]}", "added_tokens[0]"},
        {"{'post_processor': {'special_tokens': {'<s>': {'ids': [999]}}}}", "post_processor"},
        {"{'pre_tokenizer': {'type': 'Split', 'behavior': 'Isolated', 'pattern': {'Regex': '(a'}}}",
         "parenthesis"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(cases[i].changes, TROUPE_CORRUPT, cases[i].words);
}

Test(load, folder_with_only_a_sentencepiece_model_gets_a_remedy)
{
    struct error error;
    struct path folder = folder_create();
    cr_expect_null(tokenizer_load(folder.text, &allocator_system, &error));
    cr_expect_eq(error.status, TROUPE_NOT_FOUND);
    folder_write_text(&folder, "tokenizer.model", "");
    cr_expect_null(tokenizer_load(folder.text, &allocator_system, &error));
    cr_expect(strstr(error.message, "save_pretrained"), "%s", error.message);
    folder_remove(&folder);
}

Test(load, ids_that_the_file_skips_have_no_token)
{
    struct tokenizer *tokenizer =
        sample_load(SAMPLE_BYTE_LEVEL, "{'model': {'vocab': {'q!': 999}}}");
    cr_expect_eq(tokenizer_token_count(tokenizer), 1000);
    cr_expect_str_eq(tokenizer_token(tokenizer, 999)->bytes, "q!");
    cr_expect_null(tokenizer_token(tokenizer, 998));
    cr_expect_null(tokenizer_token(tokenizer, 1000));
    cr_expect_null(tokenizer_token(tokenizer, -1));
    tokenizer_free(tokenizer);
}

static bool load_and_encode(const char *folder, const troupe_allocator *allocator,
                            struct error *error)
{
    struct marked_text chat = chat_marked("<s>hello {ab e\u0301 <s> aaaaaaaaaaaaaaaaaaaa}</s>");
    struct buffer tokens = {.allocator = allocator};
    struct tokenizer *tokenizer = tokenizer_load(folder, allocator, error);
    bool done = tokenizer &&
                tokenizer_encode_prompt(tokenizer, &(struct marked_text){.text = chat.text},
                                        SIZE_MAX, &tokens, error) &&
                tokenizer_encode_chat(tokenizer, &chat, SIZE_MAX, &tokens, error);
    tokenizer_free(tokenizer);
    buffer_free(&tokens);
    marked_text_free(&chat);
    return done;
}

static void expect_every_failure_survived(const char *base)
{
    struct path folder = sample_write(base, "{}");
    for (size_t fail_at = 1;; fail_at++) {
        struct error error;
        struct test_allocator test;
        test_allocator_init(&test, fail_at);
        bool done = load_and_encode(folder.text, &test.allocator, &error);
        cr_assert_eq(test.live, 0, "failing allocation %zu leaks", fail_at);
        cr_assert_neq(done, test_allocator_has_failed(&test), "allocation %zu", fail_at);
        if (done)
            break;
        cr_assert_eq(error.status, TROUPE_NO_MEMORY, "%s", error.message);
    }
    folder_remove(&folder);
}

Test(load, any_allocation_may_fail)
{
    expect_every_failure_survived(SAMPLE_BYTE_LEVEL);
    expect_every_failure_survived(SAMPLE_SENTENCEPIECE);
}

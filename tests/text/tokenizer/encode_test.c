/* Each component of tokenizer.json, on small tokenizers. */
#include "tests/text/tokenizer/encoding.h"

static struct tokenizer *tokenizer;

static void tokenizer_drop(void)
{
    tokenizer_free(tokenizer);
}

TestSuite(encode, .timeout = 30, .fini = tokenizer_drop);

Test(encode, byte_level_merges_within_words_only)
{
    tokenizer = sample_load(SAMPLE_BYTE_LEVEL, "{}");
    expect_prompt(tokenizer, "", "");
    expect_prompt(tokenizer, "hello  hello 12\n", "hell|o|Ġ|Ġhell|o|Ġ|1|2|Ċ");
    expect_prompt(tokenizer, "aaaaa", "aa|aa|a");
}

Test(encode, sentencepiece_prepends_to_each_stretch_and_falls_back_to_bytes)
{
    tokenizer = sample_load(SAMPLE_SENTENCEPIECE, "{}");
    expect_prompt(tokenizer, "", "<s>");
    expect_prompt(tokenizer, "abc ac", "<s>|▁ab|c|▁a|c");
    expect_prompt(tokenizer, "a</s>bé", "<s>|▁a|</s>|▁|b|<0xC3>|<0xA9>");
}

Test(encode, metaspace_first_prepends_only_at_the_very_start)
{
    tokenizer = sample_load(SAMPLE_SENTENCEPIECE,
                            "{'normalizer': null, 'pre_tokenizer': {'type': 'Metaspace',"
                            " 'replacement': '▁', 'prepend_scheme': 'first', 'split': false}}");
    expect_prompt(tokenizer, "a</s>a", "<s>|▁a|</s>|a");
    expect_prompt(tokenizer, " a", "<s>|▁a");
    expect_prompt(tokenizer, "</s>a", "<s>|</s>|a");
}

Test(encode, nfc_orders_and_composes)
{
    tokenizer = sample_load(SAMPLE_BYTE_LEVEL, "{}");
    expect_prompt(tokenizer, "e\u0301", "Ã|©");
    expect_prompt(tokenizer, "s\u0307\u0323", "á|¹|©");
    expect_prompt(tokenizer, "\u1100\u1161\u11A8", "ê|°|ģ");
}

Test(encode, mongolian_vowel_separator_is_not_a_space)
{
    tokenizer = sample_load(SAMPLE_BYTE_LEVEL, "{'model': {'merges': ['! á']}}");
    expect_prompt(tokenizer, "!\u180E", "!á|ł|İ");
    expect_prompt(tokenizer, "!\u1680", "!|á|ļ|Ģ");
}

Test(encode, ignore_merges_takes_a_whole_word_from_the_vocabulary)
{
    tokenizer =
        sample_load(SAMPLE_BYTE_LEVEL, "{'model': {'ignore_merges': true, 'vocab': {'hex': 256}}}");
    expect_prompt(tokenizer, "hex,hexx", "hex|,|he|x|x");
}

Test(encode, unknown_characters_fuse_if_asked)
{
    tokenizer =
        sample_load(SAMPLE_SENTENCEPIECE, "{'model': {'byte_fallback': false, 'unk_token': '</s>',"
                                          " 'fuse_unk': true}}");
    expect_prompt(tokenizer, "c你好c好", "<s>|▁|c|</s>|c|</s>");
}

Test(encode, character_with_no_token_at_all_is_an_error)
{
    tokenizer = sample_load(SAMPLE_SENTENCEPIECE,
                            "{'model': {'byte_fallback': false, 'unk_token': '<absent>'}}");
    struct error error;
    struct buffer tokens = {.allocator = &allocator_system};
    struct marked_text prompt = marked_text_view("你", 3);
    cr_assert_not(tokenizer_encode_prompt(tokenizer, &prompt, SIZE_MAX, &tokens, &error));
    cr_expect(strstr(error.message, "U+4F60"), "%s", error.message);
    buffer_free(&tokens);
}

Test(encode, added_tokens_are_leftmost_then_longest)
{
    tokenizer = sample_load(SAMPLE_BYTE_LEVEL, "{'added_tokens': [{'content': 'xy'},"
                                               " {'content': 'xyzz'}, {'content': 'yzzzz'}]}");
    expect_prompt(tokenizer, "xyzzzz", "xyzz|z|z");
    expect_prompt(tokenizer, "xyz", "xy|z");
}

Test(encode, added_tokens_honour_their_flags)
{
    tokenizer = sample_load(SAMPLE_BYTE_LEVEL,
                            "{'added_tokens': [{'content': '<l>', 'lstrip': true},"
                            " {'content': '<r>', 'rstrip': true},"
                            " {'content': 'xy', 'single_word': true},"
                            " {'content': 'é!', 'normalized': true}, {'content': 'é?'}]}");
    expect_prompt(tokenizer, "a \u3000<l> b", "a|<l>|Ġ|b");
    expect_prompt(tokenizer, "a <r>\n b", "a|Ġ|<r>|b");
    expect_prompt(tokenizer, "xy,_xy,xyé", "xy|,|_|x|y|,|x|y|Ã|©");
    expect_prompt(tokenizer, "e\u0301!e\u0301?", "é!|Ã|©|?");
}

Test(encode, chat_gains_nothing_from_the_post_processor)
{
    tokenizer = sample_load(SAMPLE_SENTENCEPIECE, "{}");
    expect_chat(tokenizer, "", "");
    expect_chat(tokenizer, "<s>{ab}", "<s>|▁ab");
}

Test(encode, control_token_with_any_caller_byte_is_text)
{
    tokenizer = sample_load(SAMPLE_BYTE_LEVEL, "{}");
    expect_chat(tokenizer, "<s>{<s>}<s>", "<s>|<|s|>|<s>");
    expect_chat(tokenizer, "{<}s><{s}><s{>}", "<|s|>|<|s|>|<|s|>");
}

Test(encode, forged_token_cannot_hide_a_true_one_that_it_overlaps)
{
    tokenizer =
        sample_load(SAMPLE_BYTE_LEVEL, "{'added_tokens': [{'content': 'xy', 'special': true},"
                                       " {'content': 'xyz', 'special': true},"
                                       " {'content': 'wx', 'special': true}]}");
    expect_chat(tokenizer, "{w}xy{z}", "w|xy|z");
}

Test(encode, normalizing_cannot_forge_a_control_token)
{
    tokenizer =
        sample_load(SAMPLE_BYTE_LEVEL,
                    "{'added_tokens': [{'content': '<Ké>', 'special': true, 'normalized': true}]}");
    expect_chat(tokenizer, "{e\u0301}<\u212Ae\u0301>{\u0301\u0323}", "Ã|©|<Ké>|Ì|£|Ì|ģ");
    expect_chat(tokenizer, "<{\u212A}é>", "<|K|Ã|©|>");
    expect_chat(tokenizer, "<Ke{\u0301}>", "<|K|Ã|©|>");
}

Test(encode, replacing_cannot_forge_a_control_token)
{
    tokenizer =
        sample_load(SAMPLE_SENTENCEPIECE,
                    "{'added_tokens': [{'content': 'c c', 'special': true, 'normalized': true}]}");
    expect_chat(tokenizer, "c c{ a}", "c c|▁a");
    expect_chat(tokenizer, "c{ }c", "▁|c|▁|c");
}

Test(encode, merging_cannot_forge_a_control_token)
{
    tokenizer =
        sample_load(SAMPLE_BYTE_LEVEL, "{'model': {'ignore_merges': true},"
                                       " 'added_tokens': [{'content': 'hell', 'special': true}]}");
    expect_chat(tokenizer, "hell{hell}", "hell|he|ll");
}

Test(encode, callers_may_spell_an_added_token_until_it_is_made_a_control)
{
    tokenizer = sample_load(SAMPLE_BYTE_LEVEL, "{'added_tokens': [{'content': '<u>'}]}");
    expect_chat(tokenizer, "{<u>}", "<u>");
    tokenizer_add_control(tokenizer, tokenizer_find(tokenizer, "<u>", 3));
    expect_chat(tokenizer, "{<u>}<u>", "<|u|>|<u>");
    expect_prompt(tokenizer, "<u>", "<u>");
}

Test(encode, pattern_that_backtracks_without_bound_is_an_error)
{
    tokenizer =
        sample_load(SAMPLE_BYTE_LEVEL, "{'pre_tokenizer': {'type': 'Split', 'behavior': 'Isolated',"
                                       " 'pattern': {'Regex': '(a|aa)+[xy]'}}}");
    char text[80];
    memset(text, 'a', sizeof text);
    struct error error;
    struct buffer tokens = {.allocator = &allocator_system};
    struct marked_text prompt = marked_text_view(text, sizeof text);
    cr_assert_not(tokenizer_encode_prompt(tokenizer, &prompt, SIZE_MAX, &tokens, &error));
    cr_expect(strstr(error.message, "backtracks"), "%s", error.message);
    buffer_free(&tokens);
}

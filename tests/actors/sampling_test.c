/* How a request's sampling and stopping fields reach the device and shape the answer. The
 * arithmetic of each rule is tested with the kernels. */
#include <math.h>
#include <stdio.h>

#include "tests/actors/fixture.h"

ENGINE_SUITE(sampling);

#define FAVOURING(token) .logit_biases = &(troupe_logit_bias){token, 100}, .logit_bias_count = 1
#define SAMPLED(...) \
    REQUEST(.prompt = "Once", .max_tokens = 40, .ignore_eos = true, .temperature = 2, __VA_ARGS__)

Test(sampling, a_seed_fixes_the_answer_and_without_one_it_varies)
{
    OPEN();
    const troupe_output *first = generate(SAMPLED(.has_seed = true))->choices[0];
    cr_assert_not(outputs_equal(first, generate(SAMPLED(.has_seed = true, .seed = 1))->choices[0]));
    cr_assert_not(outputs_equal(generate(SAMPLED())->choices[0], generate(SAMPLED())->choices[0]));
    OPEN();
    cr_assert(outputs_equal(first, generate(SAMPLED(.has_seed = true))->choices[0]));
}

Test(sampling, each_filter_at_its_tightest_is_greedy)
{
    OPEN();
    const troupe_output *greedy =
        generate(REQUEST(.prompt = "Once", .max_tokens = 40, .ignore_eos = true))->choices[0];
    cr_assert(outputs_equal(greedy, generate(SAMPLED(.top_k = 1))->choices[0]));
    cr_assert(outputs_equal(greedy, generate(SAMPLED(.top_p = 1e-6F))->choices[0]));
    cr_assert(outputs_equal(greedy, generate(SAMPLED(.min_p = 1))->choices[0]));
    cr_assert_not(outputs_equal(greedy, generate(SAMPLED(.top_k = UINT32_MAX))->choices[0]));
}

Test(sampling, choices_differ_and_the_first_is_the_answer_of_one_alone)
{
    OPEN();
    const troupe_result *three = generate(SAMPLED(.has_seed = true, .choices = 3));
    cr_assert(three->choice_count == 3 && three->usage->output_tokens == 120);
    cr_assert(outputs_equal(three->choices[0], generate(SAMPLED(.has_seed = true))->choices[0]));
    cr_assert_not(outputs_equal(three->choices[0], three->choices[1]));
    cr_assert_not(outputs_equal(three->choices[1], three->choices[2]));
    cr_assert_eq(three->choices[2]->choice, 2);
}

Test(sampling, an_end_token_is_counted_but_not_spelt_and_min_tokens_holds_it_off)
{
    OPEN();
    const troupe_result *result = generate(
        REQUEST(.prompt = "a", FAVOURING(TINY_MODEL_TURN_END), .keep_special_tokens = true));
    cr_assert(result->usage->output_tokens == 1 && result->choices[0]->text_size == 0);
    cr_assert_eq(result->choices[0]->finish_reason, TROUPE_FINISH_STOP);
    result = generate(REQUEST(.prompt = "a", FAVOURING(TINY_MODEL_TURN_END), .min_tokens = 7));
    cr_assert_eq(result->usage->output_tokens, 8);
    result = generate(REQUEST(.prompt = "a", FAVOURING(TINY_MODEL_TURN_END), .ignore_eos = true,
                              .max_tokens = 2, .keep_special_tokens = true));
    cr_assert_str_eq(result->text, "<|im_end|><|im_end|>");
}

Test(sampling, stop_strings_and_tokens_end_the_text_and_the_count)
{
    OPEN();
    const char *stop = "zzz";
    const troupe_result *result =
        generate(REQUEST(.prompt = "a", FAVOURING('z'), .stop = &stop, .stop_count = 1));
    cr_assert(result->usage->output_tokens == 3 && result->choices[0]->text_size == 0);
    cr_assert_eq(result->choices[0]->finish_reason, TROUPE_FINISH_STOP);
    result = generate(
        REQUEST(.prompt = "a", FAVOURING('z'), .stop = &stop, .stop_count = 1, .max_tokens = 2));
    cr_assert_str_eq(result->text, "zz");
    result = generate(REQUEST(.prompt = "a", FAVOURING('z'), .stop_tokens = (int32_t[]){'z'},
                              .stop_token_count = 1));
    cr_assert(result->usage->output_tokens == 1 && result->choices[0]->text_size == 0);
}

Test(sampling, penalties_change_what_is_drawn_but_not_its_logprob)
{
    OPEN();
    troupe_request plain =
        REQUEST(.prompt = "Once", .max_tokens = 200, .ignore_eos = true, .top_logprobs = 1);
    troupe_request penalized[] = {plain, plain, plain};
    penalized[0].repetition_penalty = 2;
    penalized[1].presence_penalty = 2;
    penalized[2].frequency_penalty = 2;
    const troupe_output *before = generate(plain)->choices[0];
    for (size_t i = 0; i < 3; i++) {
        const troupe_output *after = generate(penalized[i])->choices[0];
        size_t at = 0;
        while (at < 200 && after->tokens[at] == before->tokens[at])
            at++;
        cr_assert_lt(at, 200);
        cr_assert(after->top_logprobs[at].token == before->tokens[at] &&
                  after->top_logprobs[at].logprob == before->logprobs[at]);
    }
}

Test(sampling, a_long_prompt_is_scored_in_slices_to_the_bits_that_decoding_gave)
{
    OPEN(.max_batch = 1);
    const troupe_output *written =
        generate(REQUEST(.prompt = "a", .max_tokens = 1000, .ignore_eos = true, .temperature = 1,
                         .top_logprobs = 3))
            ->choices[0];
    int32_t tokens[1001] = {'a'};
    memcpy(tokens + 1, written->tokens, 1000 * sizeof *tokens);
    /* All of it is in the prefix cache, which holds no logits. */
    const troupe_output *scores =
        generate(REQUEST(.prompt_tokens = tokens, .prompt_token_count = 1001, .max_tokens = 1,
                         .prompt_logprobs = true, .top_logprobs = 3))
            ->prompt_scores;
    cr_assert_eq(scores->token_count, 1000);
    cr_assert_arr_eq(scores->logprobs, written->logprobs, 1000 * sizeof(float));
    cr_assert_arr_eq(scores->top_logprobs, written->top_logprobs, 3000 * sizeof(troupe_logprob));
}

Test(sampling, ids_that_the_tokenizer_lacks_are_never_drawn)
{
    fixture.folder = tiny_model_create((struct tiny_model){.vocabulary = 2000});
    OPEN();
    const troupe_output *output =
        generate(REQUEST(.prompt = "a", .max_tokens = 300, .ignore_eos = true, .temperature = 100,
                         FAVOURING(1999), .top_logprobs = 1))
            ->choices[0];
    for (size_t i = 0; i < 300; i++)
        cr_assert(output->tokens[i] < TINY_MODEL_TOKENS &&
                  output->top_logprobs[i].token < TINY_MODEL_TOKENS);
}

/* The embedding is the first tensor, in float32, 32 wide. */
static void embedding_poison(int32_t token)
{
    struct path path;
    struct error error;
    cr_assert(path_join(&path, fixture.folder.text, "model.safetensors", &error));
    FILE *file = fopen(path.text, "r+b");
    uint64_t header_bytes;
    cr_assert(file && fread(&header_bytes, sizeof header_bytes, 1, file) == 1);
    cr_assert_eq(fseek(file, (long)(header_bytes + token * 32 * sizeof(float)), SEEK_CUR), 0);
    cr_assert(fwrite(&(float){NAN}, sizeof(float), 1, file) == 1 && fclose(file) == 0);
}

Test(sampling, non_finite_logits_fail_that_request_alone_and_are_never_cached)
{
    OPEN();
    troupe_request healthy =
        REQUEST(.prompt = "a healthy prompt", .max_tokens = 30, FAVOURING('z'));
    const troupe_output *expected = generate(healthy)->choices[0];
    embedding_poison('!');
    OPEN(.kv_blocks = 8, .step_tokens = 16);
    troupe_result *result;
    troupe_error *error;
    troupe_generate(fixture.engine, &REQUEST(.prompt = letters('!', 100)), &result, &error);
    error_expect(error, TROUPE_NOT_FINITE, NULL, "NaN or infinite");

    submit(REQUEST(.prompt = letters('!', 40)));
    cr_assert(outputs_equal(generate(healthy)->choices[0], expected));
    cr_assert_eq(next_ending().status, TROUPE_NOT_FINITE);
    troupe_stop(fixture.engine, 0);
    cr_assert_eq(stat_of("kv_blocks_cached"), (16 + 29) / 16);
}

/* What prompt lookup guesses, and how sure it is. A text stands for its bytes as tokens. */
#include <criterion/criterion.h>
#include <string.h>

#include "actors/scheduler/policy/ngram_drafter.h"
#include "kernels/draw.h"
#include "runtime/allocator.h"

enum {
    LIMIT = 1 << 17,
};

static int32_t history[LIMIT];
static uint32_t length;
static struct ngram_drafter *drafter;

static void ngram_drafter_open(void)
{
    drafter = ngram_drafter_new(&allocator_system, history, LIMIT);
    cr_assert_not_null(drafter);
}

static void ngram_drafter_close(void)
{
    allocator_free(&allocator_system, drafter);
}

TestSuite(drafter, .init = ngram_drafter_open, .fini = ngram_drafter_close, .timeout = 60);

static void token_add(int32_t token)
{
    history[length++] = token;
    ngram_drafter_advance(drafter, length);
}

static void text_add(const char *text)
{
    while (*text)
        history[length++] = (unsigned char)*text++;
    ngram_drafter_advance(drafter, length);
}

static void guesses_expect(const char *text)
{
    cr_assert_gt(ngram_drafter_odds(drafter, 0), 0, "no guess, where \"%s\" was due", text);
    for (uint32_t i = 0; text[i]; i++)
        cr_assert_eq(ngram_drafter_guess(drafter, i), text[i], "at %u of \"%s\"", i, text);
}

Test(drafter, nothing_is_guessed_until_a_whole_ngram_repeats)
{
    for (const char *text = "abcdefg bc"; *text; text++) {
        token_add(*text);
        cr_assert_eq(ngram_drafter_odds(drafter, 0), 0);
    }
    text_add("d");
    guesses_expect("efg");
}

Test(drafter, the_longest_match_wins_and_then_the_latest)
{
    text_add("the red fox. a big fox, one big fox! a red fox");
    guesses_expect(". a big");
    text_add("? my big fox");
    guesses_expect("! a red");
}

Test(drafter, a_cycle_is_guessed_past_the_end_of_the_history)
{
    text_add("xabababa");
    guesses_expect("babababa");
}

Test(drafter, a_copy_is_picked_up_again_after_an_edit)
{
    text_add("one two three four five; one tw");
    guesses_expect("o three");
    text_add("o 3 fo");
    guesses_expect("ur five");
}

/* Among four letters there is always a match, and it goes on one time in four. */
Test(drafter, the_odds_fall_while_guesses_miss_and_rise_while_they_hit)
{
    enum {
        TOKENS = 2000
    };
    float total = 0;
    for (uint32_t i = 0; i < TOKENS; i++) {
        token_add((int32_t)(draw_bits(0, i) % 4));
        total += ngram_drafter_odds(drafter, 0);
    }
    cr_assert(total / TOKENS > 0.15F && total / TOKENS < 0.4F, "%g", total / TOKENS);
    for (uint32_t i = 0; i < 50; i++)
        token_add(history[100 + i]);
    cr_assert_gt(ngram_drafter_odds(drafter, 0), 0.9F);
}

Test(drafter, a_match_is_found_at_the_far_end_of_a_full_history)
{
    text_add("needle");
    while (length < LIMIT - DRAFTER_NGRAM)
        token_add(256 + (int32_t)(draw_bits(1, length) % 50000));
    text_add("nee");
    guesses_expect("dle");
}

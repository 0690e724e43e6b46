/* What prompt lookup costs the scheduler at a long context: for a prompt, and then for each token.
 * With few distinct tokens every search runs to its bound, and with many it finds nothing. */
#include <stdio.h>
#include <stdlib.h>

#include "actors/scheduler/policy/ngram_drafter.h"
#include "kernels/draw.h"
#include "runtime/allocator.h"
#include "runtime/clock.h"

enum {
    CONTEXT = 128 << 10,
    OUTPUT_TOKENS = 8 << 10,
    PROMPT_TOKENS = CONTEXT - OUTPUT_TOKENS,
};

static void history_time(uint32_t vocabulary)
{
    static int32_t history[CONTEXT];
    for (uint32_t i = 0; i < CONTEXT; i++)
        history[i] = (int32_t)(draw_bits(vocabulary, i) % vocabulary);
    uint64_t start_ns = clock_now_ns();
    struct ngram_drafter *drafter = ngram_drafter_new(&allocator_system, history, CONTEXT);
    if (!drafter)
        exit(1);
    ngram_drafter_advance(drafter, PROMPT_TOKENS);
    uint64_t indexed_ns = clock_now_ns();
    for (uint32_t length = PROMPT_TOKENS + 1; length <= CONTEXT; length++)
        ngram_drafter_advance(drafter, length);
    uint64_t end_ns = clock_now_ns();
    printf("%6u distinct tokens: %.2f ms for a prompt of %d, then %.0f ns a token\n", vocabulary,
           (double)(indexed_ns - start_ns) / NS_PER_MS, PROMPT_TOKENS,
           (double)(end_ns - indexed_ns) / OUTPUT_TOKENS);
    allocator_free(&allocator_system, drafter);
}

int main(void)
{
    history_time(100000);
    history_time(10);
    history_time(2);
    return 0;
}

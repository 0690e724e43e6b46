/* Prompt lookup: guesses that a history will go on as it did when it last ended the same way.
 * Every guess is checked against the history as that grows, whether it was drafted or not, so the
 * odds cost nothing to learn. */
#pragma once

#include <troupe.h>

enum {
    DRAFTER_NGRAM = 3, /* the shortest match */
};

/* An index of one history's n-grams, in hash chains. Each goes by the position that follows it, so
 * 0 stands for none. */
struct ngram_drafter {
    const int32_t *history;
    uint32_t length;  /* as much of it as has been read */
    uint32_t source;  /* where the next guess is copied from; 0 if there is no match */
    uint32_t matched; /* how many tokens before the source are the same as the last ones */
    float hits;       /* of the recent guesses, the older counting for less */
    float misses;
    uint32_t bucket_mask;
    uint32_t *latest;   /* by bucket */
    uint32_t earlier[]; /* by position: the one before it in its bucket */
};

/* For a history of up to `limit` tokens. NULL if memory ran out; free it with allocator_free. */
struct ngram_drafter *ngram_drafter_new(const troupe_allocator *allocator, const int32_t *history,
                                        uint32_t limit);
/* Reads on to `length`, at a fixed cost for each new token. */
void ngram_drafter_advance(struct ngram_drafter *drafter, uint32_t length);

/* The odds that the token `ahead` places after the next is guessed right, if all before it were. */
float ngram_drafter_odds(const struct ngram_drafter *drafter, uint32_t ahead);
/* Only where the odds are above 0. */
int32_t ngram_drafter_guess(const struct ngram_drafter *drafter, uint32_t ahead);

/* Prompt lookup: guesses that a history will continue as it did after an earlier occurrence of its
 * last tokens. Every guess is checked as the history grows, whether or not it was used as a draft,
 * so the drafter learns its odds at no cost. */
#pragma once

#include <troupe.h>

enum {
    DRAFTER_NGRAM = 3, /* the shortest match */
};

/* An index of one history's n-grams, in hash chains. An n-gram is identified by the position that
 * follows it, so 0 means none. */
struct ngram_drafter {
    const int32_t *history;
    uint32_t length;  /* of the part of the history that is indexed */
    uint32_t source;  /* where the next guess is copied from; 0 if there is no match */
    uint32_t matched; /* how many tokens before the source are the same as the last ones */
    float hits;       /* among recent guesses, with older ones weighted less */
    float misses;
    uint32_t bucket_mask;
    uint32_t *latest;   /* by bucket */
    uint32_t earlier[]; /* by position: the previous position in the same bucket */
};

/* For a history of up to `limit` tokens. NULL if memory ran out; free it with allocator_free. */
struct ngram_drafter *ngram_drafter_new(const troupe_allocator *allocator, const int32_t *history,
                                        uint32_t limit);
/* Indexes the history up to `length`, at a fixed cost for each new token. */
void ngram_drafter_advance(struct ngram_drafter *drafter, uint32_t length);

/* The probability that the guess `ahead` tokens after the next is right, if those before it are. */
float ngram_drafter_odds(const struct ngram_drafter *drafter, uint32_t ahead);
/* Call it only if the odds are above 0. */
int32_t ngram_drafter_guess(const struct ngram_drafter *drafter, uint32_t ahead);

/* Follows one match for as long as it holds, and searches the index only when there is none. */
#include "actors/scheduler/policy/ngram_drafter.h"

#include <string.h>

#include "kernels/draw.h"
#include "runtime/allocator.h"
#include "runtime/integer.h"

enum {
    /* These two bound a search, however long the history. */
    MAX_CANDIDATES = 64,
    MAX_COMPARED = 32,
    /* With no past guesses, a match of this many tokens is as likely to end as to continue. */
    EVEN_ODDS_MATCH = 2,
};

#define DECAY (31.0F / 32) /* of `hits` and `misses`, at each guess */

struct ngram_drafter *ngram_drafter_new(const troupe_allocator *allocator, const int32_t *history,
                                        uint32_t limit)
{
    size_t buckets = power_of_two_at_least(limit / 2);
    /* Only the buckets are cleared, so the pages of a limit that is never reached cost little. */
    struct ngram_drafter *drafter = allocator_resize(
        allocator, NULL, 1, sizeof *drafter + (limit + buckets) * sizeof(uint32_t));
    if (!drafter)
        return NULL;
    *drafter = (struct ngram_drafter){
        .history = history,
        .bucket_mask = (uint32_t)buckets - 1,
        .latest = drafter->earlier + limit,
    };
    memset(drafter->latest, 0, buckets * sizeof *drafter->latest);
    return drafter;
}

/* The bucket of the n-gram that ends before `position`. */
static uint32_t *bucket_find(const struct ngram_drafter *drafter, uint32_t position)
{
    uint64_t hash = 0;
    for (uint32_t i = position - DRAFTER_NGRAM; i < position; i++)
        hash = draw_bits(hash, (uint64_t)drafter->history[i]);
    return &drafter->latest[hash & drafter->bucket_mask];
}

static void source_follow(struct ngram_drafter *drafter, int32_t token)
{
    bool is_hit = drafter->history[drafter->source] == token;
    drafter->hits = drafter->hits * DECAY + (float)is_hit;
    drafter->misses = drafter->misses * DECAY + (float)!is_hit;
    drafter->source = is_hit ? drafter->source + 1 : 0;
    drafter->matched = is_hit ? drafter->matched + 1 : 0;
}

static uint32_t match_measure(const struct ngram_drafter *drafter, uint32_t source)
{
    const int32_t *history = drafter->history;
    uint32_t count = 0;
    while (count < MIN(source, MAX_COMPARED) &&
           history[source - 1 - count] == history[drafter->length - 1 - count])
        count++;
    return count;
}

/* Picks the longest match among the candidates, and the latest of equals. */
static void source_search(struct ngram_drafter *drafter)
{
    uint32_t candidate = *bucket_find(drafter, drafter->length);
    for (int i = 0; candidate && i < MAX_CANDIDATES; i++) {
        uint32_t matched = match_measure(drafter, candidate);
        if (matched >= DRAFTER_NGRAM && matched > drafter->matched) {
            drafter->source = candidate;
            drafter->matched = matched;
        }
        candidate = drafter->earlier[candidate];
    }
}

void ngram_drafter_advance(struct ngram_drafter *drafter, uint32_t length)
{
    for (; drafter->length < length; drafter->length++) {
        uint32_t position = drafter->length;
        if (drafter->source)
            source_follow(drafter, drafter->history[position]);
        if (position < DRAFTER_NGRAM)
            continue;
        uint32_t *latest = bucket_find(drafter, position);
        drafter->earlier[position] = *latest;
        *latest = position;
    }
    if (!drafter->source && length > DRAFTER_NGRAM)
        source_search(drafter);
}

/* A long match has good odds in any case. A short one has them only if recent guesses were right.
 */
float ngram_drafter_odds(const struct ngram_drafter *drafter, uint32_t ahead)
{
    if (!drafter->source)
        return 0;
    float in_favour = drafter->hits + (float)(drafter->matched + ahead);
    return in_favour / (in_favour + drafter->misses + EVEN_ODDS_MATCH);
}

/* Guesses that run past the end of the history repeat from the source. */
int32_t ngram_drafter_guess(const struct ngram_drafter *drafter, uint32_t ahead)
{
    return drafter->history[drafter->source + ahead % (drafter->length - drafter->source)];
}

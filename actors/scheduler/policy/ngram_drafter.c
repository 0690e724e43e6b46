/* Follows one match for as long as it holds, and searches the index only when there is none. */
#include "actors/scheduler/policy/ngram_drafter.h"

#include <string.h>

#include "kernels/draw.h"
#include "runtime/allocator.h"
#include "runtime/integer.h"

enum {
    /* These two bound a search, however long the history. */
    MOST_CANDIDATES = 64,
    MOST_COMPARED = 32,
    /* With no record to go by, a match of this many tokens is as likely to end as to go on. */
    EVEN_ODDS_MATCH = 2,
};

#define RECORD_KEPT (31.0F / 32) /* from one guess to the next */

struct lookup *lookup_new(const troupe_allocator *allocator, const int32_t *history, uint32_t limit)
{
    size_t buckets = power_of_two_at_least(limit / 2);
    /* Only the buckets are cleared, so the pages of a limit that is never reached cost little. */
    struct lookup *lookup =
        allocator_resize(allocator, NULL, 1, sizeof *lookup + (limit + buckets) * sizeof(uint32_t));
    if (!lookup)
        return NULL;
    *lookup = (struct lookup){
        .history = history,
        .bucket_mask = (uint32_t)buckets - 1,
        .latest = lookup->earlier + limit,
    };
    memset(lookup->latest, 0, buckets * sizeof *lookup->latest);
    return lookup;
}

/* Of the n-gram before `position`. */
static uint32_t *bucket_find(const struct lookup *lookup, uint32_t position)
{
    uint64_t hash = 0;
    for (uint32_t i = position - LOOKUP_NGRAM; i < position; i++)
        hash = draw_bits(hash, (uint64_t)lookup->history[i]);
    return &lookup->latest[hash & lookup->bucket_mask];
}

static void source_follow(struct lookup *lookup, int32_t token)
{
    bool is_hit = lookup->history[lookup->source] == token;
    lookup->hits = lookup->hits * RECORD_KEPT + (float)is_hit;
    lookup->misses = lookup->misses * RECORD_KEPT + (float)!is_hit;
    lookup->source = is_hit ? lookup->source + 1 : 0;
    lookup->matched = is_hit ? lookup->matched + 1 : 0;
}

static uint32_t match_measure(const struct lookup *lookup, uint32_t source)
{
    const int32_t *history = lookup->history;
    uint32_t count = 0;
    while (count < MIN(source, MOST_COMPARED) &&
           history[source - 1 - count] == history[lookup->length - 1 - count])
        count++;
    return count;
}

/* The longest match among the candidates, and the latest of those. */
static void source_search(struct lookup *lookup)
{
    uint32_t candidate = *bucket_find(lookup, lookup->length);
    for (int i = 0; candidate && i < MOST_CANDIDATES; i++) {
        uint32_t matched = match_measure(lookup, candidate);
        if (matched >= LOOKUP_NGRAM && matched > lookup->matched) {
            lookup->source = candidate;
            lookup->matched = matched;
        }
        candidate = lookup->earlier[candidate];
    }
}

void lookup_advance(struct lookup *lookup, uint32_t length)
{
    for (; lookup->length < length; lookup->length++) {
        uint32_t position = lookup->length;
        if (lookup->source)
            source_follow(lookup, lookup->history[position]);
        if (position < LOOKUP_NGRAM)
            continue;
        uint32_t *latest = bucket_find(lookup, position);
        lookup->earlier[position] = *latest;
        *latest = position;
    }
    if (!lookup->source && length > LOOKUP_NGRAM)
        source_search(lookup);
}

/* A long match is trusted whatever the record, and a short one as far as the record goes. */
float lookup_odds(const struct lookup *lookup, uint32_t ahead)
{
    if (!lookup->source)
        return 0;
    float in_favour = lookup->hits + (float)(lookup->matched + ahead);
    return in_favour / (in_favour + lookup->misses + EVEN_ODDS_MATCH);
}

/* A copy that reaches the end of the history goes on from what it has itself added. */
int32_t lookup_guess(const struct lookup *lookup, uint32_t ahead)
{
    return lookup->history[lookup->source + ahead % (lookup->length - lookup->source)];
}

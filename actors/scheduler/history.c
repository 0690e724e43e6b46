/* One allocation is either the history or the output. */
#include "actors/scheduler/history.h"

#include <string.h>

#include "runtime/allocator.h"

static const troupe_allocator *allocator_of(const struct sequence *sequence)
{
    return sequence->job->roster->docket->allocator;
}

static size_t output_bytes(const struct sequence *sequence)
{
    return (sequence->length - sequence->job->prompt_count) * sizeof(int32_t);
}

bool history_restore(struct sequence *sequence)
{
    const struct job *job = sequence->job;
    if (sequence->history)
        return true;
    sequence->history =
        allocator_resize(allocator_of(sequence), sequence->output, job->limit, sizeof(int32_t));
    if (!sequence->history)
        return false;
    sequence->output = NULL;
    memmove(sequence->history + job->prompt_count, sequence->history, output_bytes(sequence));
    memcpy(sequence->history, request_prompt(job->request), job->request->prompt.size);
    return true;
}

/* With a grammar, each draft would need a mask of its own. */
void history_index(struct sequence *sequence)
{
    const struct job *job = sequence->job;
    if (job->roster->docket->limits->max_drafts > 0 && !job->has_grammar)
        sequence->lookup = lookup_new(allocator_of(sequence), sequence->history, job->limit);
}

void history_shrink(struct sequence *sequence)
{
    size_t bytes = output_bytes(sequence);
    if (bytes == 0 || sequence->is_with_masker) {
        history_free(sequence);
        return;
    }
    int32_t *whole = sequence->history;
    memmove(whole, whole + sequence->job->prompt_count, bytes);
    int32_t *output = allocator_resize(allocator_of(sequence), whole, bytes, 1);
    sequence->history = NULL;
    history_free(sequence);
    sequence->output = output ? output : whole;
}

void history_free(struct sequence *sequence)
{
    if (sequence->is_with_masker)
        return;
    allocator_free(allocator_of(sequence), sequence->history);
    allocator_free(allocator_of(sequence), sequence->output);
    allocator_free(allocator_of(sequence), sequence->lookup);
    sequence->history = sequence->output = NULL;
    sequence->lookup = NULL;
}

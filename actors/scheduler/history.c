/* One allocation is either the history or the output. */
#include "actors/scheduler/history.h"

#include <string.h>

#include "runtime/allocator.h"

static const troupe_allocator *allocator_of(const struct sequence *sequence)
{
    return sequence->request_state->run_queue->request_table->allocator;
}

static size_t output_bytes(const struct sequence *sequence)
{
    return (sequence->length - sequence->request_state->prompt_count) * sizeof(int32_t);
}

bool history_restore(struct sequence *sequence)
{
    const struct request_state *request_state = sequence->request_state;
    if (sequence->history)
        return true;
    sequence->history = allocator_resize(allocator_of(sequence), sequence->output,
                                         request_state->limit, sizeof(int32_t));
    if (!sequence->history)
        return false;
    sequence->output = NULL;
    memmove(sequence->history + request_state->prompt_count, sequence->history,
            output_bytes(sequence));
    memcpy(sequence->history, request_prompt(request_state->request),
           request_state->request->prompt.size);
    return true;
}

/* With a grammar, each draft would need a mask of its own. */
void history_index(struct sequence *sequence)
{
    const struct request_state *request_state = sequence->request_state;
    if (request_state->run_queue->request_table->limits->max_drafts > 0 &&
        !request_state->has_grammar)
        sequence->drafter =
            ngram_drafter_new(allocator_of(sequence), sequence->history, request_state->limit);
}

void history_shrink(struct sequence *sequence)
{
    size_t bytes = output_bytes(sequence);
    if (bytes == 0 || sequence->is_with_grammar_actor) {
        history_free(sequence);
        return;
    }
    int32_t *whole = sequence->history;
    memmove(whole, whole + sequence->request_state->prompt_count, bytes);
    int32_t *output = allocator_resize(allocator_of(sequence), whole, bytes, 1);
    sequence->history = NULL;
    history_free(sequence);
    sequence->output = output ? output : whole;
}

void history_free(struct sequence *sequence)
{
    if (sequence->is_with_grammar_actor)
        return;
    allocator_free(allocator_of(sequence), sequence->history);
    allocator_free(allocator_of(sequence), sequence->output);
    allocator_free(allocator_of(sequence), sequence->drafter);
    sequence->history = sequence->output = NULL;
    sequence->drafter = NULL;
}

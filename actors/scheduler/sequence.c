/* The memory that a sequence owns. One allocation serves in turn as its history and its output. */
#include "actors/scheduler/sequence.h"

#include <string.h>

#include "actors/scheduler/request_table.h"
#include "runtime/allocator.h"

static const troupe_allocator *allocator_of(const struct sequence *sequence)
{
    return sequence->parent->table->allocator;
}

static size_t output_bytes(const struct sequence *sequence)
{
    return (sequence->length - sequence->parent->prompt_count) * sizeof(int32_t);
}

bool sequence_restore_history(struct sequence *sequence)
{
    const struct request_state *parent = sequence->parent;
    if (sequence->history)
        return true;
    sequence->history = allocator_resize(allocator_of(sequence), sequence->output,
                                         parent->max_length, sizeof(int32_t));
    if (!sequence->history)
        return false;
    sequence->output = NULL;
    memmove(sequence->history + parent->prompt_count, sequence->history, output_bytes(sequence));
    memcpy(sequence->history, request_prompt(parent->request), parent->request->prompt.size);
    return true;
}

void sequence_shrink_history(struct sequence *sequence)
{
    size_t bytes = output_bytes(sequence);
    if (bytes == 0 || sequence->awaits_mask) {
        sequence_free_history(sequence);
        return;
    }
    int32_t *whole = sequence->history;
    memmove(whole, whole + sequence->parent->prompt_count, bytes);
    int32_t *output = allocator_resize(allocator_of(sequence), whole, bytes, 1);
    sequence->history = NULL;
    sequence_free_history(sequence);
    sequence->output = output ? output : whole;
}

void sequence_free_history(struct sequence *sequence)
{
    if (sequence->awaits_mask)
        return;
    allocator_free(allocator_of(sequence), sequence->history);
    allocator_free(allocator_of(sequence), sequence->output);
    allocator_free(allocator_of(sequence), sequence->drafter);
    sequence->history = sequence->output = NULL;
    sequence->drafter = NULL;
}

void sequence_mask_returned(struct sequence *sequence)
{
    sequence->awaits_mask = false;
    sequence->parent->masks_in_flight--;
    if (sequence->status == SEQUENCE_FREED)
        sequence_free_history(sequence);
    else if (sequence->status == SEQUENCE_WAITING)
        sequence_shrink_history(sequence);
}

bool sequence_needs_masks(const struct sequence *sequence)
{
    return sequence->parent->has_grammar && !sequence->is_free;
}

/* A sequence that awaited a mask all through its wait still has its drafter. */
void sequence_start_drafter(struct sequence *sequence)
{
    const struct request_state *parent = sequence->parent;
    if (parent->table->limits->max_drafts > 0 && !sequence->drafter)
        sequence->drafter =
            ngram_drafter_new(allocator_of(sequence), sequence->history, parent->max_length);
}

/* Lets shorter sequences use the KV blocks that a long one cannot use yet, without delaying it.
 *
 * A long sequence that is refused its blocks, and can preempt nobody, becomes the run queue's
 * blocked one. The rest of its flow, and other long ones that do not fit, are set aside behind it,
 * and all others are admitted as usual. Once it would fit beside the sequences that were running
 * before it, it preempts those that passed it.
 *
 * A long sequence is admitted only if all its history fits, but takes its blocks as its prefill
 * reaches them. Until then, shorter sequences may be admitted into those blocks. */
#pragma once

#include "actors/scheduler/run_queue.h"

bool backfill_is_long(const struct run_queue *run_queue, const struct sequence *sequence);
/* For a sequence that has just been seated. */
bool backfill_may_overcommit(const struct sequence *sequence);
/* Before a block batch: decides whether the blocked sequence goes first in it. Returns whom to
 * preempt if the first waiting sequence is not admitted, or NULL. */
struct sequence *backfill_choose_victim(struct run_queue *run_queue);
/* Whether it may be admitted in any place of a block batch. */
bool backfill_passes_freely(const struct run_queue *run_queue, const struct sequence *sequence);
/* For the first sequence that a block batch left waiting, if there was no victim. Returns whether
 * others may now get further. */
bool backfill_note_refusal(struct run_queue *run_queue, struct sequence *sequence);

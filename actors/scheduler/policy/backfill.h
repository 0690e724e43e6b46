/* Backfill lets short sequences use the KV blocks that a long one cannot use yet, without delaying
 * the long one. A sequence is long if it needs over an eighth of the pool.
 *
 * A long sequence that is next, does not fit, and may preempt nobody, becomes the run queue's
 * stalled head. The rest of its flow is deferred, and so are other long sequences that do not fit.
 * All other sequences are admitted as usual, and count as backfilled. Once the stalled head would
 * fit without the backfilled sequences, it preempts them.
 *
 * A long sequence is admitted only if the pool has room for its whole history. But it allocates
 * those blocks a step at a time, as its prefill reaches them. Meanwhile a short sequence may
 * overcommit, which is to take some of them. If that sequence still has them when they are needed,
 * a sequence is preempted. */
#pragma once

#include "actors/scheduler/run_queue.h"

bool backfill_is_long(const struct run_queue *queue, const struct sequence *sequence);
/* For a sequence that has just been given a slot. */
bool backfill_may_overcommit(const struct sequence *sequence);
/* Before a block batch: defers the sequences that may not pass the stalled head, and decides
 * whether the stalled head goes first. Returns the sequence to preempt if the first waiting one is
 * not admitted, or NULL. */
struct sequence *backfill_reorder_and_choose_victim(struct run_queue *queue);
/* Whether a sequence may be admitted at any position of a block batch, and not only first. */
bool backfill_may_follow_in_batch(const struct run_queue *queue, const struct sequence *sequence);
/* For the first sequence that a block batch left waiting, if there was no victim. Returns whether
 * other sequences may now be admitted ahead of it. */
bool backfill_note_refusal(struct run_queue *queue, struct sequence *sequence);

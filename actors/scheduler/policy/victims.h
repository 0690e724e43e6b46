/* Which running sequence gives way. The most senior one never does, except to a more senior request
 * of a more urgent priority, so some sequence always advances. */
#pragma once

#include "actors/scheduler/run_queue.h"

/* For when a running sequence needs a block: the junior of the largest flow of the largest tenant.
 */
struct sequence *victim_for_growth(const struct run_queue *run_queue);
/* The one to preempt if that is what it takes to admit a waiting sequence, or NULL. */
struct sequence *victim_for_admission(const struct run_queue *run_queue);

/* Chooses the running sequence to preempt. The last one running is preempted only for an older
 * request with a more urgent priority, so some sequence always advances. */
#pragma once

#include "actors/scheduler/run_queue.h"

/* For when a running sequence needs a block: the newest sequence of the largest flow of the largest
 * tenant. */
struct sequence *victim_for_growth(const struct run_queue *queue);
/* The sequence to preempt if the first waiting one cannot be admitted otherwise, or NULL. */
struct sequence *victim_for_admission(const struct run_queue *queue);

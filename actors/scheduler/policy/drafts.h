/* Chooses how many draft tokens each sequence verifies in the next step. No choice here can change
 * a request's output.
 *
 * A sequence's position after its drafts is unknown until their step finishes, so no step is
 * planned behind a step that has drafts. A step with drafts may be planned behind one without. Its
 * drafts then also depend on a guess of the token in flight, which lowers their odds. */
#pragma once

#include "actors/scheduler/run_queue.h"

/* Sets every running sequence's draft_count. The KV manager and the planner may lower it. */
void drafts_choose(const struct run_queue *queue);

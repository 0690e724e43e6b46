/* Who drafts in the next step, and how many tokens. No choice here can change a request's output.
 *
 * Where a sequence goes on after its drafts is known only once they land, so no step is planned
 * behind one that has any. One that has some may itself be planned behind another: a guess about
 * the token in flight then only lowers the odds. */
#pragma once

#include "actors/scheduler/run_queue.h"

/* Sets every running sequence's draft_count. The KV manager and the planner may lower it. */
void drafts_choose(const struct run_queue *run_queue);

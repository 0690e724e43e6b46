/* The memory of a sequence's history. Only a sequence with a slot has room for its whole context.
 * One that waits keeps just its output, since its request has the prompt. */
#pragma once

#include "actors/scheduler/run_queue.h"

/* Makes the history whole. False if memory ran out. */
bool history_restore(struct sequence *sequence);
/* Makes its lookup. Without the memory for one, it has no drafts. */
void history_index(struct sequence *sequence);

/* Both leave a history that the grammar actor is reading, and are called again when it has
 * finished. */
void history_shrink(struct sequence *sequence);
void history_free(struct sequence *sequence);

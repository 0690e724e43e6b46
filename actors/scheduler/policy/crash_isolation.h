/* Finds a request that kills its group, so that it fails alone.
 *
 * Each loss counts against the sequences in the steps that were in flight, until a sequence has got
 * past the tokens that it had there. One with two losses is a suspect, and runs in steps of its
 * own. If the group is lost twice more, the suspect's request fails. After every other loss the
 * sequences that are not suspects have a step, which shows that the group still works.
 *
 * That search ends once GROUP_MAX_LOSSES losses have come with no step landing between them.
 * Suspects then share their steps, and two losses fail a request, so a step that always fails ends
 * all of its requests together. */
#pragma once

#include "actors/scheduler/run_queue.h"

/* Who may be in the next step. */
struct isolation {
    bool runs_suspects;           /* or else all the others */
    const struct sequence *alone; /* the one suspect; NULL for all of them */
};

/* What a loss may be put down to. */
enum blame {
    BLAME_GROUP,   /* no step was in flight */
    BLAME_EITHER,  /* a step with no suspect in it */
    BLAME_SUSPECT, /* a step of suspects */
};

struct isolation suspects_isolate(const struct run_queue *run_queue);
bool isolation_allows(struct isolation isolation, const struct sequence *sequence,
                      bool is_device_idle);
/* For a step that has landed. */
void suspects_clear(struct run_queue *run_queue, const struct plan *plan);
/* For a loss, before the steps in flight are abandoned. Fails the requests that have had too many.
 */
enum blame suspects_blame(struct run_queue *run_queue, const struct error *cause);

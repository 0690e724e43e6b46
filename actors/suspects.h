/* Finds a request that kills its group, so that it fails alone.
 *
 * Each loss counts against the sequences in the steps that were in flight, until a sequence has got
 * past the tokens that it had there. One with two losses is a suspect, and runs in steps of its
 * own. If the group is lost twice more, the suspect's request fails.
 *
 * That search ends once GROUP_MAX_LOSSES losses have come with no step landing between them. Steps
 * are then shared again, and two losses fail a request, so a step that always fails ends all of its
 * requests together. */
#pragma once

#include "actors/roster.h"

/* The senior suspect that is running, which alone may be in the next step; or NULL. */
const struct sequence *suspect_first(const struct roster *roster);
/* For a step that has landed. */
void suspects_clear(struct roster *roster, const struct plan *plan);
/* For a loss, before the steps in flight are abandoned. Fails the requests that have had too many,
 * and returns whether the loss is put down to requests, and not to the group. */
bool suspects_blame(struct roster *roster, const struct error *cause);

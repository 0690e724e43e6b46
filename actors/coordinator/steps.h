/* Runs steps on a group that is ready: sends each one to every rank, and collects the replies. */
#pragma once

#include "actors/coordinator/coordinator.h"

void steps_send(struct coordinator *c, struct step *step);
/* For a rank's STEP_DONE. The last rank's goes on to the scheduler. */
void steps_handle_done(struct coordinator *c, uint32_t tp_rank, struct step_done_payload done);
/* Loses the group if the oldest step is late. */
void steps_enforce_timeout(struct coordinator *c);

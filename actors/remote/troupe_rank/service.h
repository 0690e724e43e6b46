/* Runs a rank in its own process, on two threads. One has the executor. The caller's thread stands
 * in for the coordinator, and turns frames into messages and back. The device never blocks that
 * thread, so heartbeats continue through a long load or step. */
#pragma once

#include "actors/remote/wire/frames.h"

/* Serves the other end of the link. Returns true if that end closed normally, and otherwise has
 * posted a CLOSE with the error. Either way the device may still be busy, so the process must exit.
 * The model becomes this rank's shard. */
bool service_run(struct link *link, const struct welcome *welcome, const char *device,
                 struct model *model);

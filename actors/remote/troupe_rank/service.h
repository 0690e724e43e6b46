/* A rank in a process of its own: an executor on its thread, and on the caller's a stand-in for the
 * coordinator, which turns frames into messages and back. That one is never held up by the device,
 * so heartbeats go on through a long load or step. */
#pragma once

#include "actors/remote/wire/frames.h"

/* Serves the other end of the link, and is true if that has finished with the group. Otherwise it
 * has posted its last words. Either way the device may still be busy, so the process must exit.
 * The model gets sliced. */
bool service_run(struct link *link, const struct welcome *welcome, const char *device,
                 struct model *model);

/* Sets NCCL's environment variables. NCCL reads them only once, so each rank needs its own process.
 */
#pragma once

#include "actors/remote/wire/frames.h"

/* Before the first connect, and while no other thread reads the environment. */
void environment_prepare(const struct welcome *welcome, const struct nccl_hints *hints);

/* Sets NCCL's environment variables. NCCL reads them only once, so each rank needs its own process.
 */
#pragma once

#include "actors/remote/wire/frames.h"

/* Call it once, before the first connect. From then on, NCCL's threads may read the environment. */
void environment_prepare(const struct welcome *welcome, const struct nccl_hints *hints);

/* NCCL's settings. It takes them from the environment, once, which is why a rank has a process. */
#pragma once

#include "actors/remote/wire/frames.h"

/* Before the first connect, and while no other thread reads the environment. */
void environment_prepare(const struct welcome *welcome, const struct nccl_hints *hints);

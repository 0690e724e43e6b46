/* Which keys a token attends to: the last `window` of them, its own included. */
#pragma once

#include <stdint.h>

#include "kernels/everywhere.h"

#define WINDOW_WHOLE UINT32_MAX

EVERYWHERE uint32_t window_start(uint32_t position, uint32_t window)
{
    return position < window ? 0 : position + 1 - window;
}

/* Keeps the host's floating-point mode out of the library's arithmetic. Rounding another way, or
 * flushing to zero as -ffast-math does, would change the bits, and a trap would end the process. */
#pragma once

#include <fenv.h>

/* Sets the default mode, and returns the previous one for float_mode_leave. */
static inline fenv_t float_mode_enter(void)
{
    fenv_t before;
    fegetenv(&before);
    fesetenv(FE_DFL_ENV);
    return before;
}

static inline void float_mode_leave(const fenv_t *before)
{
    fesetenv(before);
}

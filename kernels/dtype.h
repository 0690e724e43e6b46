/* The number formats that weights are stored and computed in. */
#pragma once

#include <stddef.h>

enum dtype {
    DTYPE_FLOAT32,
    DTYPE_FLOAT16,
    DTYPE_BFLOAT16,
    DTYPE_LAST = DTYPE_BFLOAT16,
};

static inline size_t dtype_bytes(enum dtype dtype)
{
    return dtype == DTYPE_FLOAT32 ? 4 : 2;
}

static inline const char *dtype_name(enum dtype dtype)
{
    if (dtype == DTYPE_FLOAT32)
        return "float32";
    return dtype == DTYPE_FLOAT16 ? "float16" : "bfloat16";
}

/* What every libFuzzer target shares. scripts/fuzz builds and runs them. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "runtime/allocator.h"
#include "tests/support/folder.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

/* The same for every input. It lies under TMPDIR, which scripts/fuzz removes. */
static inline const struct path *fuzz_folder(void)
{
    static struct path folder;
    if (!folder.text[0])
        folder = folder_create();
    return &folder;
}

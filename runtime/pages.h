/* Memory straight from the kernel, for the bytes of files. Freeing it gives it back at once. */
#pragma once

#include "runtime/error.h"

struct pages {
    char *bytes; /* zeroed; NULL for a size of 0 */
    size_t size;
};

/* Like a mapped file's pages, they are left out of core dumps, and a fork does not pay for them. */
bool pages_allocate(struct pages *pages, size_t size, struct error *error);
/* Accepts zeroed pages. */
void pages_free(struct pages *pages);

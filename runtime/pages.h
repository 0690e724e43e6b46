/* Memory straight from the kernel, for the contents of files. Freeing it returns it to the system
 * at once. */
#pragma once

#include "runtime/error.h"

struct pages {
    char *bytes; /* zeroed; NULL for a size of 0 */
    size_t size;
};

/* The pages are left out of core dumps, and are not copied by fork. */
bool pages_allocate(struct pages *pages, size_t size, struct error *error);
/* Accepts zeroed pages. */
void pages_free(struct pages *pages);

/* Allocates pages with anonymous mmap. */
#include "runtime/pages.h"

#include <sys/mman.h>

#include "runtime/byte_size.h"

bool pages_allocate(struct pages *pages, size_t size, struct error *error)
{
    *pages = (struct pages){0};
    if (size == 0)
        return true;
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return error_set(error, TROUPE_NO_MEMORY,
                         "out of host memory: reading the model needs %s more. Free some, or use a "
                         "smaller model.",
                         byte_size(size).text);
    madvise(bytes, size, MADV_HUGEPAGE); /* page faults would cost more than the reads */
    madvise(bytes, size, MADV_DONTDUMP);
    madvise(bytes, size, MADV_DONTFORK);
    *pages = (struct pages){bytes, size};
    return true;
}

void pages_free(struct pages *pages)
{
    if (pages->bytes)
        munmap(pages->bytes, pages->size);
    *pages = (struct pages){0};
}

/* The one way that the library gets host memory, so a host can replace it and a test can fail it.
 * Every function takes an element count and size, and returns NULL if their product overflows. */
#pragma once

#include <troupe.h>

extern const troupe_allocator allocator_system;

/* Zeroed. A count of 0 still gives a pointer, so NULL always means failure. */
void *allocator_new(const troupe_allocator *allocator, size_t count, size_t size);
/* As realloc: new bytes are not zeroed, and on failure `pointer` stays valid. */
void *allocator_resize(const troupe_allocator *allocator, void *pointer, size_t count, size_t size);
/* Accepts NULL. */
void allocator_free(const troupe_allocator *allocator, void *pointer);

/* Aligned to a cache line. It is not zeroed, so a large block costs nothing until it is touched. */
void *allocator_new_aligned(const troupe_allocator *allocator, size_t count, size_t size);
void allocator_free_aligned(const troupe_allocator *allocator, void *pointer);

/* A limit on the memory that a call into the library takes on the caller's thread. */
#pragma once

#include <troupe.h>

/* Open the engine with this allocator. On a thread with no limit, it is realloc and free. */
extern const troupe_allocator call_limit_allocator;

/* Until call_limit_end, an allocation fails if it would take this thread's new memory over
 * `bytes`. */
void call_limit_begin(size_t bytes);
/* The bytes that the thread would have held at the first such failure, or 0 if there was none. */
size_t call_limit_end(void);

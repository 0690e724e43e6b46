/* Counts and fails calls to the system allocator. */
#include "tests/support/test_allocator.h"

#include <stdlib.h>

static void *test_reallocate(void *context, void *pointer, size_t size)
{
    struct test_allocator *test = context;
    if (++test->requests == test->fail_at)
        return NULL;
    bool is_new = !pointer;
    void *resized = realloc(pointer, size);
    test->live += resized && is_new;
    return resized;
}

static void test_release(void *context, void *pointer)
{
    struct test_allocator *test = context;
    test->live--;
    free(pointer);
}

void test_allocator_init(struct test_allocator *test, size_t fail_at)
{
    *test = (struct test_allocator){{test_reallocate, test_release, test}, .fail_at = fail_at};
}

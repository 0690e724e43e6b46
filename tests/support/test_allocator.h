/* An allocator that counts what is live and can fail the Nth request. Thread-safe. */
#pragma once

#include <stdatomic.h>
#include <troupe.h>

struct test_allocator {
    troupe_allocator allocator;
    size_t fail_at; /* counted from 1; 0 never fails */
    atomic_size_t requests;
    atomic_size_t live;
};

void test_allocator_init(struct test_allocator *test, size_t fail_at);

static inline bool test_allocator_has_failed(const struct test_allocator *test)
{
    return test->fail_at && test->requests >= test->fail_at;
}

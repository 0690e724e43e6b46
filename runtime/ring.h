/* Typed, bounded rings on ck_ring. RING_DEFINE(item) makes a ring of `struct item`:
 *
 *   struct item_ring
 *   item_ring_init(ring, arena, capacity)     false if memory ran out
 *   item_ring_put, item_ring_take             for a side that one thread owns
 *   item_ring_put_shared, _take_shared        for a side that many threads use
 *
 * None of them waits for room or for an item; they return false instead. */
#pragma once

#include <ck_pr.h>
#include <sched.h>

/* A producer waits for the one ahead of it, and spinning cannot help if that one is descheduled. */
#define ck_pr_stall sched_yield

#ifdef __SANITIZE_THREAD__
/* ThreadSanitizer cannot see the ordering in ck's inline assembly. */
#undef ck_pr_load_uint
#undef ck_pr_store_uint
#define ck_pr_load_uint(at) __atomic_load_n(at, __ATOMIC_ACQUIRE)
#define ck_pr_store_uint(at, value) __atomic_store_n(at, value, __ATOMIC_RELEASE)
#define ck_pr_cas_uint_value(at, old, new, seen) \
    (*(seen) = (old),                            \
     __atomic_compare_exchange_n(at, seen, new, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
/* In a multi-consumer dequeue, a consumer reads a slot before it claims it, and discards the value
 * if the claim fails. A producer may be refilling that slot, which is a harmless race. */
void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);
#define RING_RACY_READ_BEGIN() AnnotateIgnoreReadsBegin(__FILE__, __LINE__)
#define RING_RACY_READ_END() AnnotateIgnoreReadsEnd(__FILE__, __LINE__)
#else
#define RING_RACY_READ_BEGIN()
#define RING_RACY_READ_END()
#endif

#include <ck_ring.h>

#include "runtime/arena.h"
#include "runtime/integer.h"

/* ck wants a power of two, at least 4, and leaves one slot empty. */
static inline unsigned ring_slots_for(uint32_t capacity)
{
    return (unsigned)power_of_two_at_least(MAX((uint64_t)capacity + 1, 4));
}

/* No ring uses all five functions. */
#define RING_FUNCTION __attribute__((unused)) static inline

#define RING_DEFINE(item)                                                                    \
    CK_RING_PROTOTYPE(item, item)                                                            \
    struct item##_ring {                                                                     \
        ck_ring_t ck;                                                                        \
        struct item *slots;                                                                  \
    };                                                                                       \
    RING_FUNCTION bool item##_ring_init(struct item##_ring *ring, struct arena *arena,       \
                                        uint32_t capacity)                                   \
    {                                                                                        \
        ck_ring_init(&ring->ck, ring_slots_for(capacity));                                   \
        ring->slots = arena_new(arena, ring_slots_for(capacity), sizeof(struct item));       \
        return ring->slots != NULL;                                                          \
    }                                                                                        \
    RING_FUNCTION bool item##_ring_put(struct item##_ring *ring, struct item value)          \
    {                                                                                        \
        return ck_ring_enqueue_spsc_##item(&ring->ck, ring->slots, &value);                  \
    }                                                                                        \
    RING_FUNCTION bool item##_ring_put_shared(struct item##_ring *ring, struct item value)   \
    {                                                                                        \
        return ck_ring_enqueue_mpmc_##item(&ring->ck, ring->slots, &value);                  \
    }                                                                                        \
    RING_FUNCTION bool item##_ring_take(struct item##_ring *ring, struct item *value)        \
    {                                                                                        \
        return ck_ring_dequeue_spsc_##item(&ring->ck, ring->slots, value);                   \
    }                                                                                        \
    RING_FUNCTION bool item##_ring_take_shared(struct item##_ring *ring, struct item *value) \
    {                                                                                        \
        RING_RACY_READ_BEGIN();                                                              \
        bool is_taken = ck_ring_dequeue_mpmc_##item(&ring->ck, ring->slots, value);          \
        RING_RACY_READ_END();                                                                \
        return is_taken;                                                                     \
    }

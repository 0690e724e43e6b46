/* An item is the pipeline's copy of data that was sent. It has one owner at a time: first a
 * connection's backlog, then a ring, and last the stage that handles it or the host that reads
 * it. */
#pragma once

#include <troupe_pipeline.h>

#include "runtime/error.h"

#define NAME_BYTES (TROUPE_MAX_STAGE_NAME_BYTES + 1)

struct item {
    troupe_item view;
    struct connection *connection; /* the connection that carries the item */
    struct item *next;             /* the next item in the backlog */
    uint64_t arrow;                /* the id of its arrow in the trace, or 0 */
    char from[NAME_BYTES];         /* a copy, since an item may outlive its pipeline */
    _Alignas(max_align_t) char data[];
};

/* Copies `given`. NULL on failure. */
struct item *item_new(const troupe_allocator *allocator, troupe_item given, struct error *error);
/* Accepts NULL. */
void item_free(struct item *item);

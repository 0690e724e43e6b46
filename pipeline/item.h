/* Items: the pipeline's copies of what is sent, each a host buffer with one owner. That is in turn
 * a connection's backlog, a ring, and the stage that handles it or the host that reads it. */
#pragma once

#include <troupe_pipeline.h>

#include "runtime/error.h"

#define NAME_BYTES (TROUPE_MAX_STAGE_NAME_BYTES + 1)

struct item {
    troupe_item shown;
    struct connection *connection; /* that it travels on */
    struct item *next;             /* in a backlog */
    uint64_t arrow;                /* in the trace, or 0 */
    char from[NAME_BYTES];         /* a copy, since an item may outlive its pipeline */
    _Alignas(max_align_t) char data[];
};

/* Copies `given`. NULL on failure. */
struct item *item_new(const troupe_allocator *allocator, troupe_item given, struct error *error);
/* Accepts NULL. */
void item_free(struct item *item);

/* One response as JSON text: its own input and output, and a link to the response before it. The
 * request that makes a record fills it in. Once stored it is constant, and any thread may read it.
 */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "cli/base/json_writer.h"

#define RESPONSE_PREFIX "resp_"

enum {
    RECORD_ID_DIGITS = 32,
};

struct record {
    /* Random hex digits. The ids of the response and of its output items all contain them. It must
     * be first: the store compares a record as a string. */
    char id[RECORD_ID_DIGITS + 1];
    atomic_size_t references;
    struct record *previous; /* or NULL. The record holds a reference to it */

    struct buffer input;     /* a list of items */
    struct buffer output;    /* items, with commas between them */
    struct buffer item_ends; /* a size_t for each item of `output` */
    /* The response's other members, each with a comma after it. */
    struct buffer own_preamble;    /* instructions and tools, or empty if `previous` has the same */
    const struct buffer *preamble; /* an own_preamble in this chain */
    struct buffer settings;
    struct buffer outcome;

    /* Only store.c uses the fields below. */
    TAILQ_ENTRY(record) link;
    uint64_t used_at;
    size_t stored_successors;
    size_t chain_bytes; /* its own memory, and that of all the records before it */
    bool is_stored;
    bool is_deleted;
};

/* NULL on failure. */
struct record *record_create(struct failure *failure);
struct record *record_retain(struct record *record);
/* Accepts NULL. */
void record_release(struct record *record);

/* Both release `members`, which is an object. Set `previous` before the preamble. */
void record_set_preamble(struct record *record, json_t *members);
void record_set_members(struct buffer *text, json_t *members);
void record_add_item(struct record *record, json_t *item);
/* Frees the spare capacity of a record that is complete. */
void record_trim(struct record *record);

size_t record_item_count(const struct record *record);
/* The text of an output item, which has no NUL after it. */
const char *record_item(const struct record *record, size_t index, size_t *size);
/* Its own memory. */
size_t record_bytes(const struct record *record);
/* Appends the whole response. */
void record_write(struct buffer *text, const struct record *record);

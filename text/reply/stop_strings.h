/* Finds stop strings in text that arrives in pieces. The cost of a byte does not depend on their
 * lengths. */
#pragma once

#include "runtime/arena.h"

#define STOP_NOT_FOUND SIZE_MAX

/* The precomputed table, which all searches for the same strings share. Zeroed if there are
 * none. */
struct stop_table {
    struct stop_string *list;
    size_t count;
    bool is_kept; /* the text is cut after a stop string, and not before it */
};

/* The state of the search in one text. Zeroed if there are no stop strings. */
struct stop_strings {
    struct stop_table table;
    struct stop_match *matches; /* one for each string */
    const char *found;          /* the string that a scan has found, or NULL */
};

/* Both return false if the arena ran out of memory. No string may be empty. The strings must
 * outlive the table, and the table its searches. */
bool stop_table_init(struct stop_table *table, const char *const *strings, size_t count,
                     struct arena *arena);
bool stop_strings_init(struct stop_strings *stops, struct stop_table table, struct arena *arena);

/* Scans the text's next bytes, for stop strings that end after the first `exempt_size` of them.
 * Of those, it finds the one that starts first. Returns how many bytes to cut from the text's end,
 * or STOP_NOT_FOUND. */
size_t stop_strings_scan(struct stop_strings *stops, const char *bytes, size_t size,
                         size_t exempt_size);
/* How many of the text's last bytes may yet be cut. */
size_t stop_strings_pending_size(const struct stop_strings *stops);

/* Forgets the text so far. */
void stop_strings_reset(struct stop_strings *stops);
/* Restoring forgets the bytes that came after the last save. */
void stop_strings_save(struct stop_strings *stops);
void stop_strings_restore(struct stop_strings *stops);

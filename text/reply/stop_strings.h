/* Finds stop strings in text that comes in pieces. A byte costs the same however long they are. */
#pragma once

#include "runtime/arena.h"

#define STOP_NOT_FOUND SIZE_MAX

/* What any number of searches for the same strings share. Zero for none. */
struct stop_table {
    struct stop_string *list;
    size_t count;
};

/* One text's search. Zero for none. */
struct stop_strings {
    struct stop_table table;
    struct stop_match *matches; /* one for each string */
};

/* Both are false if the arena ran out of memory. The strings are not empty, and outlive the
 * table, which outlives its searches. */
bool stop_table_init(struct stop_table *table, const char *const *strings, size_t count,
                     struct arena *arena);
bool stop_strings_init(struct stop_strings *stops, struct stop_table table, struct arena *arena);

/* Takes the text's next bytes. Of the stop strings that end in them, past the first `exempt_size`,
 * it finds the one that starts earliest, and returns how far before their end that is. */
size_t stop_strings_scan(struct stop_strings *stops, const char *bytes, size_t size,
                         size_t exempt_size);
/* How many of the text's last bytes may yet become a stop string. */
size_t stop_strings_pending_size(const struct stop_strings *stops);

/* Restoring forgets the bytes that came after the last save. */
void stop_strings_save(struct stop_strings *stops);
void stop_strings_restore(struct stop_strings *stops);

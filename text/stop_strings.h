/* Finds stop strings in text that comes in pieces. A byte costs the same however long they are. */
#pragma once

#include "runtime/arena.h"

#define STOP_NOT_FOUND SIZE_MAX

/* Zero for none. */
struct stop_strings {
    struct stop_string *list;
    size_t count;
};

/* The strings are not empty, and outlive the result. False if the arena ran out of memory. */
bool stop_strings_init(struct stop_strings *stops, const char *const *strings, size_t count,
                       struct arena *arena);

/* Takes the text's next bytes. Of the stop strings that end in them, past the first `exempt_size`,
 * it finds the one that starts earliest, and returns how far before their end that is. */
size_t stop_strings_scan(struct stop_strings *stops, const char *bytes, size_t size,
                         size_t exempt_size);
/* How many of the text's last bytes may yet become a stop string. */
size_t stop_strings_pending_size(const struct stop_strings *stops);

/* Restoring forgets the bytes that came after the last save. */
void stop_strings_save(struct stop_strings *stops);
void stop_strings_restore(struct stop_strings *stops);

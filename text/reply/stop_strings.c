/* Each stop string is matched by Knuth-Morris-Pratt. */
#include "text/reply/stop_strings.h"

#include <string.h>

#include "runtime/integer.h"

struct stop_string {
    const char *text;
    uint32_t *borders; /* [n]: the longest proper prefix of text[0..n) that is also its suffix */
    uint32_t size;
};

struct stop_match {
    uint32_t size; /* how many bytes of the stop string the text ends with */
    uint32_t saved;
};

static uint32_t stop_advance(const struct stop_string *stop, uint32_t matched, char byte)
{
    while (matched && stop->text[matched] != byte)
        matched = stop->borders[matched];
    return matched + (stop->text[matched] == byte);
}

bool stop_table_init(struct stop_table *table, const char *const *strings, size_t count,
                     struct arena *arena)
{
    *table = (struct stop_table){0};
    struct stop_string *list = count ? arena_new(arena, count, sizeof *list) : NULL;
    for (size_t i = 0; list && i < count; i++) {
        struct stop_string *stop = &list[i];
        stop->text = strings[i];
        stop->size = (uint32_t)strlen(stop->text);
        stop->borders = arena_new(arena, stop->size + 1, sizeof *stop->borders);
        for (size_t n = 2; stop->borders && n <= stop->size; n++)
            stop->borders[n] = stop_advance(stop, stop->borders[n - 1], stop->text[n - 1]);
    }
    if (!arena->failed)
        *table = (struct stop_table){list, .count = count};
    return !arena->failed;
}

bool stop_strings_init(struct stop_strings *stops, struct stop_table table, struct arena *arena)
{
    struct stop_match *matches =
        table.count ? arena_new(arena, table.count, sizeof *matches) : NULL;
    *stops = matches ? (struct stop_strings){table, .matches = matches} : (struct stop_strings){0};
    return !arena->failed;
}

size_t stop_strings_scan(struct stop_strings *stops, const char *bytes, size_t size,
                         size_t exempt_size)
{
    size_t distance = 0; /* from the start of the string that was found to the end of the bytes */
    size_t found_size = 0;
    for (size_t i = 0; i < stops->table.count; i++) {
        const struct stop_string *stop = &stops->table.list[i];
        uint32_t matched = stops->matches[i].size;
        for (size_t at = 0; at < size; at++) {
            matched = stop_advance(stop, matched, bytes[at]);
            if (matched < stop->size)
                continue;
            size_t start = size - at - 1 + stop->size;
            bool is_first = start > distance || (start == distance && stop->size < found_size);
            if (at >= exempt_size && is_first) {
                distance = start;
                found_size = stop->size;
                stops->found = stop->text;
            }
            matched = stop->borders[stop->size];
        }
        stops->matches[i].size = matched;
    }
    return distance ? distance - (stops->table.is_kept ? found_size : 0) : STOP_NOT_FOUND;
}

size_t stop_strings_pending_size(const struct stop_strings *stops)
{
    size_t size = 0;
    for (size_t i = 0; !stops->table.is_kept && i < stops->table.count; i++)
        size = MAX(size, stops->matches[i].size);
    return size;
}

void stop_strings_reset(struct stop_strings *stops)
{
    for (size_t i = 0; i < stops->table.count; i++)
        stops->matches[i] = (struct stop_match){0};
}

void stop_strings_save(struct stop_strings *stops)
{
    for (size_t i = 0; i < stops->table.count; i++)
        stops->matches[i].saved = stops->matches[i].size;
}

void stop_strings_restore(struct stop_strings *stops)
{
    for (size_t i = 0; i < stops->table.count; i++)
        stops->matches[i].size = stops->matches[i].saved;
}

/* Computes the edit distance between names, ignoring case and the choice of '-' or '_'. Swapping
 * two adjacent letters is one edit. */
#include "cli/base/spelling.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

enum {
    MAX_NAME_BYTES = 48,
    LONG_NAME_BYTES = 8,
    LEAST_ABBREVIATION_BYTES = 3,
};

static int folded(char letter)
{
    return letter == '_' ? '-' : tolower((unsigned char)letter);
}

static size_t edit_distance(const char *typed, const char *name)
{
    size_t typed_size = strnlen(typed, MAX_NAME_BYTES);
    size_t name_size = strnlen(name, MAX_NAME_BYTES);
    size_t edits[MAX_NAME_BYTES + 1][MAX_NAME_BYTES + 1]; /* between each two prefixes */
    for (size_t i = 0; i <= MAX_NAME_BYTES; i++)
        edits[i][0] = edits[0][i] = i;
    for (size_t i = 0; i < typed_size; i++) {
        for (size_t j = 0; j < name_size; j++) {
            size_t least = MIN(edits[i][j + 1], edits[i + 1][j]) + 1;
            least = MIN(least, edits[i][j] + (folded(typed[i]) != folded(name[j])));
            if (i && j && folded(typed[i]) == folded(name[j - 1]) &&
                folded(typed[i - 1]) == folded(name[j]))
                least = MIN(least, edits[i - 1][j - 1] + 1);
            edits[i + 1][j + 1] = least;
        }
    }
    return edits[typed_size][name_size];
}

void spelling_consider(struct spelling *spelling, const char *name)
{
    const char *typed = spelling->typed;
    size_t typed_size = strnlen(typed, MAX_NAME_BYTES);
    size_t name_size = strnlen(name, MAX_NAME_BYTES);
    size_t shorter = MIN(typed_size, name_size);
    size_t allowed = shorter >= LONG_NAME_BYTES ? 2 : shorter > 1;
    size_t distance = MAX(typed_size, name_size) - shorter; /* it is at least that */
    if (distance <= allowed)
        distance = edit_distance(typed, name);
    if (spelling->may_be_abbreviated && typed_size >= LEAST_ABBREVIATION_BYTES &&
        strncmp(typed, name, typed_size) == 0)
        distance = MIN(distance, 1);
    if (distance <= allowed && (!spelling->nearest || distance < spelling->distance)) {
        spelling->nearest = name;
        spelling->distance = distance;
    }
}

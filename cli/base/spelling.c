/* Computes the edit distance between names, ignoring case and the choice of '-' or '_'. */
#include "cli/base/spelling.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

enum {
    MAX_NAME_BYTES = 48,
};

static int folded(char letter)
{
    return letter == '_' ? '-' : tolower((unsigned char)letter);
}

static size_t edit_distance(const char *typed, const char *name)
{
    size_t name_size = strnlen(name, MAX_NAME_BYTES);
    size_t row[MAX_NAME_BYTES + 1];
    for (size_t j = 0; j <= MAX_NAME_BYTES; j++)
        row[j] = j;
    for (size_t i = 0; typed[i] && i < MAX_NAME_BYTES; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= name_size; j++) {
            size_t replaced = diagonal + (folded(typed[i]) != folded(name[j - 1]));
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[name_size];
}

void spelling_consider(struct spelling *spelling, const char *name)
{
    /* An abbreviation, or a name with more added, counts as one edit. */
    const char *typed = spelling->typed;
    size_t distance = edit_distance(typed, name);
    size_t shorter = MIN(strlen(typed), strlen(name));
    if (shorter >= 3 && strncmp(typed, name, shorter) == 0)
        distance = MIN(distance, 1);
    if (!spelling->nearest || distance < spelling->distance) {
        spelling->nearest = name;
        spelling->distance = distance;
    }
}

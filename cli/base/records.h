/* Cuts an input into records, in bounded memory: its lines, or the elements of a JSON array that
 * it starts with. Only an array's brackets, commas and quotes are looked at. */
#pragma once

#include "cli/base/input.h"

/* Both are counted from 1. */
struct place {
    uint64_t number;
    uint64_t line; /* on which the record starts */
    bool is_element;
};

/* Its text lasts until the next records_fill. */
struct record {
    const char *text; /* never empty */
    size_t size;
    const char *fault; /* if it has no text, why */
    struct place place;
    bool ends_with_input; /* and not with a line end or a bracket, so it may have been cut short */
};

struct records {
    struct input input;
    size_t scanned;
    uint64_t line_ends;
    bool follows_cr;
    uint64_t count;
    bool has_begun; /* something other than white space has come */
    bool is_in_array;

    /* Of the record that is being scanned. */
    size_t start;
    struct place place; /* of line 0 between records */
    uint64_t depth;
    bool is_in_string;
    bool is_escaped;
    bool is_too_long;
};

bool records_open(struct records *records, const char *path, struct failure *failure);
void records_close(struct records *records);

/* As input_fill. */
bool records_fill(struct records *records, struct failure *failure);
/* Takes the next record, if the whole of it has arrived. */
bool records_take(struct records *records, struct record *record);

/* Splits an input into records, in bounded memory. The records are its lines or, if it starts with
 * a JSON array, that array's elements. In an array, only brackets, commas and quotes are
 * examined. */
#pragma once

#include "cli/base/input.h"
#include "cli/base/json_quotes.h"

/* Both numbers count from 1. */
struct record_position {
    uint64_t number;
    uint64_t line; /* the line on which the record starts */
    bool is_element;
};

/* `text` is valid until the next records_fill. */
struct record {
    const char *text; /* never empty */
    size_t size;
    const char *fault; /* the reason, if `text` is NULL */
    struct record_position position;
    bool ends_with_input; /* no line end or bracket ended it, so it may have been cut short */
};

struct records {
    struct input input;
    size_t scanned;
    uint64_t line_ends;
    bool follows_cr;
    uint64_t count;
    bool has_begun; /* something other than white space has come */
    bool is_in_array;

    /* The fields below describe the record that is being scanned. */
    size_t start;
    struct record_position position; /* its `line` is 0 between records */
    uint64_t depth;
    struct json_quotes quotes;
    bool is_too_long;
};

bool records_open(struct records *records, const char *path, struct failure *failure);
void records_close(struct records *records);

/* As input_fill. */
bool records_fill(struct records *records, struct failure *failure);
/* Takes the next record, if the whole of it has arrived. */
bool records_take(struct records *records, struct record *record);

/* What `batch` and `tokenize` share: each record of the input is a request and gets one line of
 * output, and a bad one fails alone. */
#pragma once

#include "cli/api/request.h"
#include "cli/base/records.h"

/* What a line of output needs to know of its record. */
struct line_origin {
    struct record_position position;
    json_t *custom_id; /* NULL unless it came in an envelope */
    json_t *columns;   /* as columns_take gives them, or NULL */
};

void line_origin_free(struct line_origin *origin);

/* What a line gets for the fields that it leaves out. Either may be NULL. */
struct line_defaults {
    json_t *fields;
    const troupe_info *info; /* for sampling fields that `fields` lacks too */
};

struct line_tally {
    uint64_t failed;
    uint64_t first_failed_number;
    struct failure first_failure;
};

bool line_records_open(struct records *records, const char *path, struct failure *failure);

/* Fills `origin`, even on failure. */
bool line_parse(const struct record *record, struct line_defaults defaults,
                struct line_origin *origin, struct api_request *parsed, struct failure *failure);

/* Both return the text to print, which the caller frees. line_answer releases `body`. */
char *line_answer(const struct line_origin *origin, json_t *body);
char *line_tally_fail(struct line_tally *tally, const struct line_origin *origin,
                      const struct failure *cause);

/* Counts a failure whose message already gives its position. `number` is the record's number. */
void line_tally_add(struct line_tally *tally, uint64_t number, const struct failure *located);

/* Fails if any record has failed. */
bool line_tally_check(const struct line_tally *tally, struct failure *failure);

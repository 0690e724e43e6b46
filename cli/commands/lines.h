/* What `batch` and `tokenize` share: each input line is a request, and a bad one fails alone. */
#pragma once

#include "cli/base/input.h"
#include "cli/openai/request.h"

struct line_tally {
    uint64_t failed;
    uint64_t first_failed_line;
    struct failure first_failure;
};

bool line_parse(const struct line *line, const troupe_info *info, struct openai_request *parsed,
                struct failure *failure);

/* Counts a failed line, and gives the text to print for it, which the caller frees. */
char *line_tally_fail(struct line_tally *tally, uint64_t line_number, const struct failure *cause);

/* Fails if any line has. */
bool line_tally_check(const struct line_tally *tally, struct failure *failure);

bool line_input_open(struct input *input, const char *path, struct failure *failure);

/* Turns input lines into requests, and keeps count of those that fail. */
#include "cli/commands/lines.h"

#include <inttypes.h>
#include <unistd.h>

#include "cli/base/console.h"
#include "cli/openai/reply.h"

bool line_input_open(struct input *input, const char *path, struct failure *failure)
{
    if (!input_open(input, path, failure))
        return false;
    if (isatty(input->descriptor))
        console_log(TROUPE_LOG_INFO, "type one JSON request a line; Ctrl-D ends");
    return true;
}

bool line_parse(const struct line *line, const troupe_info *info, struct openai_request *parsed,
                struct failure *failure)
{
    if (!line->text)
        return fail(failure, TROUPE_INVALID, "the line is longer than the limit of %d MiB",
                    INPUT_MAX_BYTES >> 20);
    if (line->text[0] == '[')
        return fail(failure, TROUPE_INVALID,
                    "expected one JSON object a line, not an array. `jq -c '.[]'` converts one");
    return openai_request_parse(parsed, line->text, line->size, info, failure);
}

char *line_tally_fail(struct line_tally *tally, uint64_t line_number, const struct failure *cause)
{
    struct failure located = *cause;
    failure_prepend(&located, "line %" PRIu64, line_number);
    if (!tally->failed++ || line_number < tally->first_failed_line) {
        tally->first_failed_line = line_number;
        tally->first_failure = located;
    }
    return json_to_text(openai_error_body(&located), 0);
}

bool line_tally_check(const struct line_tally *tally, struct failure *failure)
{
    if (!tally->failed)
        return true;
    *failure = tally->first_failure;
    if (tally->failed > 1)
        failure_prepend(failure, "%" PRIu64 " requests failed. The first", tally->failed);
    return false;
}

/* Turns records into requests and results into lines, and keeps count of those that fail. */
#include "cli/commands/lines.h"

#include <inttypes.h>
#include <unistd.h>

#include "cli/api/errors.h"
#include "cli/base/console.h"
#include "cli/commands/columns.h"
#include "cli/commands/envelope.h"

bool line_records_open(struct records *records, const char *path, struct failure *failure)
{
    if (!records_open(records, path, failure))
        return false;
    if (isatty(records->input.descriptor))
        console_log(TROUPE_LOG_INFO, "type one JSON request a line; Ctrl-D ends");
    return true;
}

void line_origin_free(struct line_origin *origin)
{
    json_decref(origin->custom_id);
    json_decref(origin->columns);
}

static void defaults_fill(json_t *body, json_t *defaults)
{
    const char *name;
    json_t *value;
    json_object_foreach(defaults, name, value)
    {
        if (!json_member(body, name))
            json_object_set(body, name, value);
    }
}

bool line_parse(const struct record *record, struct line_defaults defaults,
                struct line_origin *origin, struct api_request *parsed, struct failure *failure)
{
    *origin = (struct line_origin){.position = record->position};
    if (record->fault)
        return fail(failure, TROUPE_INVALID, "%s", record->fault);
    json_t *object = json_parse_object(record->text, record->size, failure);
    json_t *body = object;
    origin->columns = columns_take(object, record);
    if (is_envelope(object)) {
        json_t *custom_id = json_object_get(object, "custom_id");
        origin->custom_id = custom_id ? json_incref(custom_id) : json_null();
        body = envelope_unwrap(object, failure);
    }
    if (body)
        defaults_fill(body, defaults.fields);
    bool is_parsed = body && api_request_parse(parsed, body, defaults.info, failure);
    json_decref(object);
    if (!is_parsed || !parsed->options.is_streamed)
        return is_parsed;
    api_request_free(parsed);
    failure_format(failure, TROUPE_UNSUPPORTED, "stream",
                   "stream is only supported as false. Leave it out");
    return false;
}

static char *line_make(const struct line_origin *origin, int http_status, json_t *body)
{
    if (origin->custom_id)
        body = envelope_wrap(origin->custom_id, origin->position.number, http_status, body);
    return columns_join(origin->columns, body);
}

char *line_answer(const struct line_origin *origin, json_t *body)
{
    return line_make(origin, HTTP_OK, body);
}

void line_tally_add(struct line_tally *tally, uint64_t number, const struct failure *located)
{
    if (!tally->failed++ || number < tally->first_failed_number) {
        tally->first_failed_number = number;
        tally->first_failure = *located;
    }
}

char *line_tally_fail(struct line_tally *tally, const struct line_origin *origin,
                      const struct failure *cause)
{
    struct record_position position = origin->position;
    struct failure located = *cause;
    if (position.is_element)
        failure_prepend(&located, "element %" PRIu64 ", which starts on line %" PRIu64,
                        position.number, position.line);
    else
        failure_prepend(&located, "line %" PRIu64, position.line);
    line_tally_add(tally, position.number, &located);
    return line_make(origin, http_error_of(cause).status, openai_error_body(&located));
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

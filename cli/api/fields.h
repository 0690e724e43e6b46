/* The fields of a request body whose values have structure. Each reader checks one value, which is
 * not null, and stores it in the request. */
#pragma once

#include "cli/api/request.h"

typedef bool field_reader(struct api_request *parsed, const char *name, json_t *value,
                          struct failure *failure);

field_reader field_read_prompt; /* one prompt, or a list of them */
field_reader field_read_messages;
field_reader field_read_tools;
field_reader field_read_template_kwargs;
field_reader field_read_stop;
field_reader field_read_stop_tokens;
field_reader field_read_logit_bias;

/* Refuses a field that the API lacks. `nearest` is the one that may have been meant, or NULL. */
bool field_refuse_unknown(const char *name, const char *nearest, struct failure *failure);
/* True if `value` is this string. */
bool text_is(const json_t *value, const char *text);
/* Refuses any member that is not null, and not among `known`, which KEYS lists. The failure is of
 * the field `name`, and its message calls the object `place`. */
bool keys_check(json_t *object, const char *const *known, const char *name, const char *place,
                struct failure *failure);
#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Accepts 5.0 as well as 5, since data-frame libraries write whole numbers that way. */
bool field_is_integer(const json_t *value, double min, double max);

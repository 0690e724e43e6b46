/* The fields of a request body that hold a number, a flag or a short string, and need more than a
 * check of their range. */
#pragma once

#include "cli/api/fields.h"

field_reader field_read_max_tokens;
field_reader field_read_seed;
field_reader field_read_top_k;
field_reader field_read_logprobs;
field_reader field_read_top_logprobs;
field_reader field_read_timeout;
field_reader field_read_cache_salt;
field_reader field_read_special_tokens;
field_reader field_read_truncation;
field_reader field_read_reasoning_effort;
field_reader field_read_stream_options;

bool field_check_integer(const char *name, const json_t *value, double min, double max,
                         struct failure *failure);
bool field_check_number(const char *name, const json_t *value, double min, double max,
                        struct failure *failure);
bool field_check_boolean(const char *name, const json_t *value, struct failure *failure);

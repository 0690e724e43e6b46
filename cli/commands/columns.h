/* The user's own members of a line of input, such as an id or a label, which come back with its
 * reply. Their values are kept as text, so that no number is rounded. */
#pragma once

#include "cli/base/json.h"
#include "cli/base/records.h"

/* Removes the columns from `line`, which was parsed from `record`. Returns an object that has each
 * one's JSON text. A member that could be a misspelt field stays, for the request to refuse. */
json_t *columns_take(json_t *line, const struct record *record);

/* Releases `reply`, and returns its text with the columns first. The caller frees it. `columns` may
 * be NULL. */
char *columns_join(json_t *columns, json_t *reply);

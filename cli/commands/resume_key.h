/* The digests by which a line of `batch --output-file` names its model and its request.
 * Always: later releases compute the same digests, because they must resume this release's
 * files. */
#pragma once

#include "cli/base/json.h"
#include "cli/base/records.h"

/* The digest of the model in `folder`, of the options that change its weights, arithmetic or
 * prompts, and of the request fields that flags give. */
bool resume_key_of_model(const char *folder, const troupe_options *options, json_t *defaults,
                         uint64_t *key, struct failure *failure);
/* The digest of the record's text, without the white space outside its strings. */
uint64_t resume_key_of_record(const struct record *record);

/* The digests by which a line of `batch --output-file` names its model and its request.
 * Always: later releases compute the same digests, since they go on with this release's files. */
#pragma once

#include "cli/base/records.h"

/* Of the model in `folder`, and of the options that change what the model is or is shown. */
bool resume_key_of_model(const char *folder, const troupe_options *options, uint64_t *key,
                         struct failure *failure);
/* Of the record's text, without the white space outside its strings. */
uint64_t resume_key_of_record(const struct record *record);

/* The property that tells the branches of a oneOf apart. */
#pragma once

#include "text/grammar/schema/terms/terms.h"

/* The name of a tag that an object should be made to have, or NULL. An object without its tag must
 * fail every branch but one in some other way, and those ways multiply with each branch. */
const char *tag_find(struct schema_reader *reader, const json_t *schema);

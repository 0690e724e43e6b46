/* The keys of an object that are none of its members' names, however they are spelt. */
#pragma once

#include "text/grammar/schema/object.h"

/* A rule for such a key, with its quotes. */
uint32_t other_keys_rule(const struct json_rules *rules, const struct member *members,
                         uint32_t count);

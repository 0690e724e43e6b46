/* The request fields that constrain the output: schemas, choices, patterns and tool_choice. */
#pragma once

#include "cli/api/fields.h"

field_reader field_read_tool_choice;
field_reader field_read_response_format;
field_reader field_read_structured_outputs;
field_reader field_read_schema;
field_reader field_read_one_of;
field_reader field_read_regex;

/* The fields that say what form the output must take. */
#pragma once

#include "cli/openai/fields.h"

field_reader field_read_tool_choice;
field_reader field_read_response_format;
field_reader field_read_structured_outputs;
field_reader field_read_schema;
field_reader field_read_one_of;

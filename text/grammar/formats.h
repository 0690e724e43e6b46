/* The string formats of JSON Schema that OpenAI's strict mode has. */
#pragma once

/* A pattern that matches only strings of the format, though maybe not all. NULL if it is unknown.
 */
const char *format_pattern(const char *name);

/* Reads the structs that a host fills, which start with their size and may come from a program
 * built against an older or a newer header. */
#pragma once

#include <troupe_pipeline.h>

#include "runtime/error.h"

/* Fields that the host's header lacked come out zero. Also on failure, `out` is safe to read. */
bool sized_read_options(troupe_options *out, const troupe_options *given, struct error *error);
/* For troupe_check, whose model may be NULL. */
bool sized_read_check_options(troupe_options *out, const troupe_options *given,
                              struct error *error);
bool sized_read_request(troupe_request *out, const troupe_request *given, struct error *error);
bool sized_check_ceilings(const troupe_ceilings *given, struct error *error);
bool sized_read_pipeline_options(troupe_pipeline_options *out, const troupe_pipeline_options *given,
                                 struct error *error);
bool sized_read_stage_options(troupe_stage_options *out, const troupe_stage_options *given,
                              struct error *error);

/* The host's allocator if it gave a whole one, or else the system's. */
const troupe_allocator *allocator_or_system(const troupe_allocator *given);
const troupe_allocator *options_allocator(const troupe_options *options);

/* Validates and copies the structs that a host fills. Each starts with its size, which shows
 * whether the host was built against this version's headers. */
#pragma once

#include <troupe_pipeline.h>

#include "runtime/error.h"

/* `out` is safe to read even after a failure. */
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

/* The host's allocator if it has both functions, or else the system's. */
const troupe_allocator *allocator_or_system(const troupe_allocator *given);
const troupe_allocator *options_allocator(const troupe_options *options);

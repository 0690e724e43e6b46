/* A trace in Chrome's JSON format, which Perfetto opens.
 * Each track has one writer and its own buffer, which it appends to the file in one write, so
 * tracing adds no lock. Functions that take a track do nothing if it is NULL. */
#pragma once

#include "runtime/arena.h"
#include "runtime/error.h"

struct trace;
struct trace_track;

/* One end of an arrow. The two ends have the same id. */
struct trace_arrow {
    uint64_t id; /* 0 for no arrow */
    bool arrives;
};

struct trace_slice {
    const char *name;
    uint64_t start_ns;
    uint64_t end_ns;
    struct trace_arrow arrow;
};

/* NULL on failure. */
struct trace *trace_open(const char *path, struct arena *arena, struct error *error);
/* Call it once every writer has stopped. False if any part could not be written. Accepts NULL. */
bool trace_close(struct trace *trace, struct error *error);

/* NULL if `trace` is NULL or its arena failed. Names, here and below, must need no JSON escapes. */
struct trace_track *trace_track_new(struct trace *trace, const char *name);

/* `format` gives the members of a JSON object, shown with the slice. */
PRINTF_LIKE(3)
void trace_slice(struct trace_track *track, struct trace_slice slice, const char *format, ...);
void trace_counter(struct trace_track *track, const char *name, uint64_t value);

/* Memory that is given to the host. Each buffer carries a copy of its allocator, so the host can
 * release it after the engine has closed. */
#pragma once

#include "runtime/error.h"

/* Zeroed; NULL on failure. */
void *host_buffer_new(const troupe_allocator *allocator, size_t size);
/* Accepts NULL. */
void host_buffer_free(void *host_buffer);

/* A troupe_error with storage for its message. */
struct public_error {
    troupe_error error;
    char message[ERROR_MESSAGE_BYTES];
};

troupe_error *public_error_fill(struct public_error *out, const struct error *error);

/* Ends a public call: stores `error` in `*out` if it did not succeed, and returns the status. */
troupe_status outcome_report(bool succeeded, const struct error *error,
                             const troupe_allocator *allocator, troupe_error **out);
/* Ends a public call whose `argument` was NULL. */
troupe_status outcome_report_null(const char *argument, troupe_error **out);

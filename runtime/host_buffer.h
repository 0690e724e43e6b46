/* Parcels: memory given to the host. Each carries its own copy of the allocator, so it can be
 * released with no engine at hand. */
#pragma once

#include "runtime/error.h"

/* Zeroed; NULL on failure. */
void *host_buffer_new(const troupe_allocator *allocator, size_t size);
/* Accepts NULL. */
void host_buffer_free(void *host_buffer);

/* An error in the host's form, with room for its message. */
struct public_error {
    troupe_error error;
    char message[ERROR_MESSAGE_BYTES];
};

troupe_error *public_error_fill(struct public_error *shown, const struct error *error);

/* Ends a public call: stores `error` in `*out` if it did not succeed, and returns the status. */
troupe_status outcome_report(bool succeeded, const struct error *error,
                             const troupe_allocator *allocator, troupe_error **out);
/* Ends one whose `argument` was NULL. */
troupe_status outcome_report_null(const char *argument, troupe_error **out);

/* Allocates the buffers that the host releases, and returns errors to the host in them. */
#include "runtime/host_buffer.h"

#include <stdalign.h>
#include <string.h>

#include "runtime/allocator.h"
#include "runtime/fork_guard.h"
#include "runtime/heap.h"

struct host_buffer {
    troupe_allocator allocator;
    alignas(max_align_t) char contents[];
};

/* What the host gets when there is no memory for the real error. */
static const troupe_error unreportable = {TROUPE_NO_MEMORY, "out of host memory", NULL};
/* Static, because after a fork the lock of the host's allocator may be held by a thread that no
 * longer exists. */
static const troupe_error forked = {TROUPE_FORKED, error_forked.message, NULL};

void *host_buffer_new(const troupe_allocator *allocator, size_t size)
{
    struct host_buffer *host_buffer = allocator_new(allocator, 1, sizeof *host_buffer + size);
    if (!host_buffer)
        return NULL;
    host_buffer->allocator = *allocator;
    return host_buffer->contents;
}

void host_buffer_free(void *host_buffer)
{
    if (!host_buffer)
        return;
    struct host_buffer *whole = OWNER_OF(host_buffer, struct host_buffer, contents);
    troupe_allocator allocator = whole->allocator;
    allocator_free(&allocator, whole);
}

troupe_error *public_error_fill(struct public_error *out, const struct error *error)
{
    memcpy(out->message, error->message, strlen(error->message) + 1);
    out->error = (troupe_error){error->status, out->message, error->field};
    return &out->error;
}

troupe_status outcome_report(bool succeeded, const struct error *error,
                             const troupe_allocator *allocator, troupe_error **out)
{
    if (!out)
        return succeeded ? TROUPE_OK : error->status;
    *out = NULL;
    if (succeeded)
        return TROUPE_OK;
    if (error->status == TROUPE_FORKED) {
        *out = (troupe_error *)&forked;
        return TROUPE_FORKED;
    }
    struct public_error *copy = host_buffer_new(allocator, sizeof *copy);
    *out = copy ? public_error_fill(copy, error) : (troupe_error *)&unreportable;
    return (*out)->status;
}

troupe_status outcome_report_null(const char *argument, troupe_error **out)
{
    struct error error;
    return outcome_report(error_invalid(&error, NULL, "the %s argument is NULL", argument), &error,
                          &allocator_system, out);
}

void troupe_error_release(troupe_error *error)
{
    if (error != &unreportable && error != &forked)
        host_buffer_free(error);
}

/* Maps the library's statuses to HTTP's. */
#include "cli/http/error.h"

static int status_of(troupe_status status)
{
    switch (status) {
    case TROUPE_INVALID:
    case TROUPE_UNSUPPORTED:
    case TROUPE_TOO_LONG:
    case TROUPE_TEMPLATE:
        return HTTP_BAD_REQUEST;
    case TROUPE_BUSY:
        return HTTP_TOO_MANY;
    case TROUPE_TIMEOUT:
        return HTTP_TIMEOUT;
    case TROUPE_CANCELLED:
    case TROUPE_STOPPED:
    case TROUPE_DEVICE:
        return HTTP_UNAVAILABLE;
    default:
        return HTTP_SERVER_ERROR;
    }
}

struct http_error http_error_of(const struct failure *failure)
{
    troupe_status status = failure->status;
    const char *code =
        status == TROUPE_TOO_LONG ? "context_length_exceeded" : troupe_status_name(status);
    return (struct http_error){status_of(status), code, failure->field, failure->message};
}

/* Words the refusals. */
#include "cli/http/refusals.h"

#include "cli/base/console.h"

bool refusal_of_size(struct failure *cause, const char *what, uint64_t bytes,
                     const struct budget *budget)
{
    if (bytes <= budget_request_limit(budget))
        return false;
    failure_format(cause, TROUPE_INVALID, NULL,
                   "%s needs about %s of memory, and the limit for one request is %s, half of "
                   "--request-memory. Divide it among several requests, or raise the limit",
                   what, size_text(bytes).text, size_text(budget_request_limit(budget)).text);
    return true;
}

void refusal_of_eviction(struct failure *cause, const struct charge *charge)
{
    if (!refusal_of_size(cause, "the request", charge->bytes, charge->budget))
        failure_format(cause, TROUPE_BUSY, NULL,
                       "--request-memory, %s, is full, and this request gave way with %s of it. "
                       "Try again, or raise the limit",
                       size_text(charge->budget->limit).text, size_text(charge->bytes).text);
}

/* Lets the host cancel a check. */
#include "engine/check/state.h"

bool check_progress(void *check, const char *phase, uint64_t done, uint64_t total)
{
    (void)phase, (void)done, (void)total;
    struct check *own = check;
    const troupe_options *options = own->options;
    if (options->progress && !options->progress(options->callback_context, "checking", 0, 0))
        own->is_cancelled = true;
    return !own->is_cancelled;
}

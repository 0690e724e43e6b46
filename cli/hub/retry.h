/* Decides whether and when a failed request to the hub is sent again. */
#pragma once

#include <stdbool.h>

enum {
    RETRY_MAX_WAIT_S = 600, /* the total wait for a request that makes no progress */
};

/* How much the request matters. */
enum retry_need {
    RETRY_REQUIRED, /* the cache lacks the model */
    RETRY_UPDATE,   /* the cache has it, and the user asked for the newest */
    RETRY_OPTIONAL, /* the cache has it, and a command is waiting to start */
};

/* One request's failures since it last made progress. */
struct retry {
    int failures;
    double waited_s;
};

struct retry_cause {
    enum retry_need need;
    bool has_hub_answered; /* the hub has answered an earlier request */
    double asked_s;        /* the wait that the server asked for; negative if none */
    double longest_pause_s;
};

/* Counts a failure, and gives the pause before the next try. Negative if there should be none. */
double retry_pause_s(struct retry *retry, struct retry_cause cause);

/* The wait that a response asks for, or a negative number. Each argument is a header's value, or
 * empty. */
double retry_asked_s(const char *retry_after, const char *date, const char *rate_limit);

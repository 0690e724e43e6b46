/* Pauses double from a quarter of a second. A hub that has never answered gets few tries, since the
 * machine is probably offline. */
#include "cli/hub/retry.h"

#include <curl/curl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    RETRIES = 8,
    FIRST_CONTACT_RETRIES = 4,
};

static int retries_allowed(struct retry_cause cause)
{
    if (cause.need == RETRY_OPTIONAL)
        return 0;
    if (cause.has_hub_answered || cause.asked_s >= 0)
        return RETRIES;
    return cause.need == RETRY_REQUIRED ? FIRST_CONTACT_RETRIES : 0;
}

double retry_pause_s(struct retry *retry, struct retry_cause cause)
{
    double backoff_s = fmin(ldexp(0.25, retry->failures), cause.longest_pause_s);
    double pause_s = fmax(backoff_s, cause.asked_s);
    retry->waited_s += pause_s;
    bool may_retry =
        ++retry->failures <= retries_allowed(cause) && retry->waited_s <= RETRY_MAX_WAIT_S;
    return may_retry ? pause_s : -1;
}

/* Parses the number at the start of `text`. Negative unless the end of the text, or a byte in
 * `ends`, follows it. */
static double seconds_parse(const char *text, const char *ends)
{
    size_t digits = strspn(text, "0123456789.");
    return digits && strchr(ends, text[digits]) ? ceil(strtod(text, NULL)) : -1;
}

static double retry_after_s(const char *retry_after, const char *date)
{
    double seconds = seconds_parse(retry_after, "");
    time_t then = curl_getdate(retry_after, NULL);
    if (seconds >= 0 || then < 0)
        return seconds;
    /* By the server's clock if it gives one, since this machine's may differ. */
    time_t now = curl_getdate(date, NULL);
    return fmax(difftime(then, now < 0 ? time(NULL) : now), 0);
}

double retry_asked_s(const char *retry_after, const char *date, const char *rate_limit)
{
    /* Hugging Face sends `"resolvers";r=0;t=55`: no requests remain, for 55 seconds. */
    static const char spent[] = ";r=0;t=";
    const char *found = strstr(rate_limit, spent);
    return fmax(retry_after_s(retry_after, date),
                found ? seconds_parse(found + strlen(spent), ";,") : -1);
}

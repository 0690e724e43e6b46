/* Reads a hostfile a line at a time. A repeated host gains slots, as in Open MPI. */
#include "cli/cluster/hostfile.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/base/input.h"

#define BLANKS " \t\r"

static bool name_read(struct host *host, const char *word, struct failure *failure)
{
    const char *at = strchr(word, '@');
    const char *name = at ? at + 1 : word;
    bool is_valid = *name && *name != '-' && strlen(name) < sizeof host->name;
    for (const char *next = name; *next; next++)
        is_valid &= isalnum((unsigned char)*next) || strchr("-_.:", *next);
    /* An IPv6 address has several colons. A single one means a port or a count of slots. */
    if (!is_valid || (strchr(name, ':') && strchr(name, ':') == strrchr(name, ':')))
        return fail_usage(failure, "\"%.80s\" is not a host. Write HOST slots=N", word);
    snprintf(host->name, sizeof host->name, "%s", name);
    return true;
}

static bool field_read(struct host *host, const char *word, struct failure *failure)
{
    static const char slots[] = "slots=";
    if (strncmp(word, "max_slots=", 10) == 0 || strncmp(word, "max-slots=", 10) == 0)
        return true;
    if (strncmp(word, slots, strlen(slots)) != 0 || host->slots)
        return fail_usage(failure, "unexpected \"%.80s\". Write HOST slots=N", word);
    const char *digits = word + strlen(slots);
    unsigned long count = strtoul(digits, NULL, 10);
    if (digits[strspn(digits, "0123456789")] || count < 1 || count > HOSTFILE_MAX_SLOTS)
        return fail_usage(failure, "slots is \"%.80s\", but must be a number from 1 to %d", digits,
                          HOSTFILE_MAX_SLOTS);
    host->slots = (uint32_t)count;
    return true;
}

static bool host_add(struct hostfile *hostfile, const struct host *host, struct failure *failure)
{
    hostfile->slots += host->slots;
    if (hostfile->slots > HOSTFILE_MAX_SLOTS)
        return fail_usage(failure, "that makes %u slots, and a group has at most %d ranks",
                          hostfile->slots, HOSTFILE_MAX_SLOTS);
    for (uint32_t i = 0; i < hostfile->host_count; i++) {
        if (strcmp(hostfile->hosts[i].name, host->name) == 0) {
            hostfile->hosts[i].slots += host->slots;
            return true;
        }
    }
    hostfile->hosts[hostfile->host_count++] = *host;
    return true;
}

static bool line_read(struct hostfile *hostfile, char *line, struct failure *failure)
{
    *strchrnul(line, '#') = '\0';
    char *rest;
    const char *word = strtok_r(line, BLANKS, &rest);
    if (!word)
        return true;
    struct host host = {0};
    if (!name_read(&host, word, failure))
        return false;
    while ((word = strtok_r(NULL, BLANKS, &rest))) {
        if (!field_read(&host, word, failure))
            return false;
    }
    host.slots += !host.slots;
    return host_add(hostfile, &host, failure);
}

static bool text_read(struct hostfile *hostfile, struct buffer text, struct failure *failure)
{
    if (memchr(text.bytes, '\0', text.size))
        return fail_usage(failure, "it is not text");
    for (unsigned number = 1; text.bytes; number++) {
        if (!line_read(hostfile, strsep(&text.bytes, "\n"), failure))
            return fail_wrap(failure, "line %u", number);
    }
    return hostfile->slots || fail_usage(failure, "it names no host. Write HOST slots=N");
}

bool hostfile_read(struct hostfile *hostfile, const char *path, struct failure *failure)
{
    *hostfile = (struct hostfile){0};
    struct buffer text = {0};
    bool was_read = input_read_all(path, &text, failure);
    bool ok = was_read && text_read(hostfile, text, failure);
    buffer_free(&text);
    if (ok)
        return true;
    failure->is_usage = true;
    return fail_wrap(failure, "%s", was_read ? path : "--hostfile");
}

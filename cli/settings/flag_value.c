/* Parses each kind of flag's value from text, and formats it again. */
#include "cli/settings/flags.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/base/alloc.h"

/* As in coreutils: K and KiB are 1024, and KB is 1000. NaN for anything else. */
static double unit_bytes(const char *unit)
{
    static const char prefixes[] = "KMGT";
    unit += *unit == ' ';
    if (!*unit || strcasecmp(unit, "B") == 0)
        return 1;
    const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));
    bool is_decimal = strcasecmp(unit + 1, "B") == 0;
    if (!prefix || (unit[1] && !is_decimal && strcasecmp(unit + 1, "iB") != 0))
        return NAN;
    return pow(is_decimal ? 1000 : 1024, (double)(prefix - prefixes + 1));
}

static bool read_number(const struct flag *flag, const char *text, double *number,
                        struct failure *failure)
{
    char *rest;
    *number = strtod(text, &rest);
    /* "8.192" may be 8192 with a thousands separator, so a count or a size in bytes may not have a
     * fraction. */
    bool is_whole = rest == text + strspn(text, "0123456789");
    bool ok = rest != text;
    if (flag->kind == FLAG_SIZE) {
        *number *= unit_bytes(rest);
        ok = ok && (is_whole || unit_bytes(rest) > 1);
    } else {
        ok = ok && !*rest && (is_whole || flag->kind != FLAG_COUNT);
    }
    if (ok && *number >= flag->min && *number <= flag->max)
        return true;
    if (flag->kind == FLAG_SIZE && ok && *number < flag->min && flag->min > 1)
        return fail_usage(failure, "expected a size of at least %.0f bytes, not \"%s\"", flag->min,
                          text);
    if (flag->kind == FLAG_SIZE)
        return fail_usage(failure, "expected a size such as 512M or 8GiB, not \"%s\"", text);
    return fail_usage(failure, "expected a %snumber from %.10g to %.10g, not \"%s\"",
                      flag->kind == FLAG_COUNT ? "whole " : "", flag->min, flag->max, text);
}

/* A negative seed stands for the same 64 bits as it does in a request. */
static bool read_seed(const char *text, uint64_t *seed, struct failure *failure)
{
    char *rest;
    errno = 0;
    *seed = *text == '-' ? (uint64_t)strtoll(text, &rest, 10) : strtoull(text, &rest, 10);
    return (!errno && rest != text && !*rest) ||
           fail_usage(failure, "expected a whole number that fits 64 bits, not \"%s\"", text);
}

static bool add_to_list(struct text_list *list, const char *text, struct failure *failure)
{
    if (!*text || list->count == TROUPE_MAX_STOPS)
        return fail_usage(failure, "expected at most %d strings, none empty", TROUPE_MAX_STOPS);
    list->strings[list->count++] = text;
    return true;
}

static bool add_to_object(struct settings *settings, const char **object, const char *text,
                          struct failure *failure)
{
    json_t *added = json_parse_object(text, strlen(text), failure);
    if (!added) {
        failure->is_usage = true;
        return false;
    }
    json_t *all = *object ? json_parse_object(*object, strlen(*object), failure) : json_object();
    json_object_update(alloc_check(all), added);
    SCOPED char *spelt = alloc_check(json_dumps(all, JSON_COMPACT));
    *object = settings_keep(settings, "%s", spelt);
    json_decref(all);
    json_decref(added);
    return true;
}

bool flag_set(const struct flag *flag, struct settings *settings, const char *text,
              struct failure *failure)
{
    settings->given[flag - flags] = true;
    void *target = (char *)settings + flag->offset;
    switch (flag->kind) {
    case FLAG_SWITCH:
        *(bool *)target = strcmp(text, "true") == 0;
        return *(bool *)target || strcmp(text, "false") == 0 ||
               fail_usage(failure, "expected true or false, not \"%s\"", text);
    case FLAG_TEXT:
        *(const char **)target = text;
        return true;
    case FLAG_LIST:
        return add_to_list(target, text, failure);
    case FLAG_OBJECT:
        return add_to_object(settings, target, text, failure);
    case FLAG_SEED:
        return read_seed(text, target, failure);
    default:
        break;
    }
    double number;
    if (!read_number(flag, text, &number, failure))
        return false;
    if (flag->kind == FLAG_COUNT)
        *(uint32_t *)target = (uint32_t)number;
    else if (flag->kind == FLAG_SIZE)
        *(uint64_t *)target = (uint64_t)number;
    else if (flag->kind == FLAG_FLOAT)
        *(float *)target = (float)number;
    else
        *(double *)target = number;
    return true;
}

static char *size_spell(uint64_t bytes)
{
    static const char *const units[] = {"", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes && bytes % 1024 == 0 && unit + 1 < sizeof units / sizeof *units; unit++)
        bytes /= 1024;
    return alloc_format("%llu%s", (unsigned long long)bytes, units[unit]);
}

char *flag_spell(const struct flag *flag, const struct settings *settings)
{
    const void *value = (const char *)settings + flag->offset;
    switch (flag->kind) {
    case FLAG_SWITCH:
        return alloc_format(*(const bool *)value ? "true" : "false");
    case FLAG_TEXT:
    case FLAG_OBJECT:
        return alloc_format("%s", *(const char *const *)value);
    case FLAG_COUNT:
        return alloc_format("%u", *(const uint32_t *)value);
    case FLAG_SIZE:
        return size_spell(*(const uint64_t *)value);
    case FLAG_DOUBLE:
        /* A recovery window of 0 is stored as -1. */
        return alloc_format("%.15g", fmax(*(const double *)value, flag->min));
    default:
        return NULL;
    }
}

/* From RFC 3339, 1123, 5321, 4291 and 4122. */
#include "text/grammar/formats.h"

#include <string.h>

#include "runtime/integer.h"

#define YEAR "(\\d{3}[1-9]|\\d\\d[1-9]0|\\d[1-9]00|[1-9]000)"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DAY "((0[1-9]|1[012])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[012])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define HOUR_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_MINUTE ":[0-5]\\d(\\.\\d{1,6})?(Z|[+-]" HOUR_MINUTE ")"

#define N "\\d{1,4}"
#define HOURS "T(" N "H(" N "M(" N "S)?)?|" N "M(" N "S)?|" N "S)"
#define DAYS "(" N "Y(" N "M(" N "D)?)?|" N "M(" N "D)?|" N "D)"

#define LABEL "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,23}"
#define WORD "[a-zA-Z0-9_%+-]{1,20}"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-fA-F]"
#define GROUP HEX "{1,4}"
#define GROUPS(more) "(" GROUP "(:" GROUP "){0," #more "})?"

const char *format_pattern(const char *name)
{
    static const char *const formats[][2] = {
        {"date-time", "^" DATE "T" TIME "$"},
        {"date", "^" DATE "$"},
        {"time", "^" TIME "$"},
        {"duration", "^P(" DAYS "(" HOURS ")?|" HOURS "|" N "W)$"},
        {"email", "^" WORD "(\\." WORD "){0,2}@(" LABEL "\\.){1,3}[a-zA-Z]{2,12}$"},
        {"hostname", "^" LABEL "(\\." LABEL "){0,4}$"},
        {"ipv4", "^" OCTET "(\\." OCTET "){3}$"},
        {"ipv6", "^(" GROUP "(:" GROUP "){7}|" GROUPS(1) "::" GROUPS(4) "|" GROUPS(3) "::" GROUPS(
                     2) "|" GROUPS(5) "::" GROUPS(0) ")$"},
        {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcmp(name, formats[i][0]) == 0)
            return formats[i][1];
    }
    return NULL;
}

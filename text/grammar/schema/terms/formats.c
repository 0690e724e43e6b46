/* The patterns follow RFC 3339, 1123, 5321, 4291, 4122, 3986, 3987, 6570 and 6901. */
#include "text/grammar/schema/terms/formats.h"

#include <string.h>

#include "runtime/integer.h"
#include "text/grammar/builder.h"

#define YEAR "(\\d{3}[1-9]|\\d\\d[1-9]0|\\d[1-9]00|[1-9]000)"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DAY "((0[1-9]|1[012])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[012])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define HOUR_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_MINUTE ":[0-5]\\d(\\.\\d{1,12})?(Z|[+-]" HOUR_MINUTE ")"

#define N "\\d{1,12}"
#define HOURS "T(" N "H(" N "M(" N "S)?)?|" N "M(" N "S)?|" N "S)"
#define DAYS "(" N "Y(" N "M(" N "D)?)?|" N "M(" N "D)?|" N "D)"

#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
#define SIGN "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]"
/* Each alternative has at most 64 characters, the limit for a mailbox. */
#define MAILBOX                                                                          \
    "(" SIGN "(\\.?" SIGN "){0,31}|" SIGN "{1,64}|" SIGN "{1,31}\\." SIGN "{1,32}|" SIGN \
    "{1,20}\\." SIGN "{1,21}\\." SIGN "{1,21})"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define HEX "[0-9a-fA-F]"
#define GROUP HEX "{1,4}"
/* Up to `more` + 1 groups, and the two colons that stand for those left out. */
#define GAP_AFTER(more) "(" GROUP "(:" GROUP "){0," #more "})?::"
/* Up to `more` + 2 groups, of which the last two may be written as an IPv4 address. */
#define LAST(more) "((" GROUP ":){0," #more "}(" GROUP "(:" GROUP ")?|" IPV4 "))?"
#define IPV6                                                                       \
    "(" GROUP ":){6}(" GROUP ":" GROUP "|" IPV4 ")|::" LAST(5) "|" GAP_AFTER(0)    \
        LAST(4) "|" GAP_AFTER(1) LAST(3) "|" GAP_AFTER(2) LAST(2) "|" GAP_AFTER(3) \
            LAST(1) "|" GAP_AFTER(4) LAST(0) "|" GAP_AFTER(5) "(" GROUP ")?|" GAP_AFTER(6)

/* `more` lists the characters that are allowed beside those of a URI. */
#define URI_SIGN(more) "([a-zA-Z0-9._~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define SCHEME "[a-zA-Z][a-zA-Z0-9+.-]*:"
#define AUTHORITY(more) \
    "//(" URI_SIGN(more ":") "*@)?(" URI_SIGN(more) "*|\\[(" IPV6 ")\\])(:\\d*)?"
#define SEGMENTS(more) "(/" URI_SIGN(more ":@/") "*)?"
#define ROOTED(more) \
    AUTHORITY(more) SEGMENTS(more) "|/(" URI_SIGN(more ":@") "+" SEGMENTS(more) ")?"
#define QUERY(more) "(\\?" URI_SIGN(more ":@/?") "*)?(#" URI_SIGN(more ":@/?") "*)?"
#define URI(more) \
    "^" SCHEME "(" ROOTED(more) "|" URI_SIGN(more ":@") "+" SEGMENTS(more) ")?" QUERY(more) "$"
/* With no scheme, the first segment has no colon. */
#define URI_REFERENCE(more)                                                          \
    "^((" SCHEME ")?(" ROOTED(more) ")?|(" SCHEME URI_SIGN(more ":@") "+|" URI_SIGN( \
        more "@") "+)" SEGMENTS(more) ")" QUERY(more) "$"
#define IRI_SIGNS \
    "\\u00A0-\\uD7FF\\uF900-\\uFDCF\\uFDF0-\\uFFEF\\u{10000}-\\u{1FFFD}\\u{20000}-\\u{2FFFD}"
#define VARIABLE "\\w+(\\.\\w+)*(:[1-9]\\d{0,3}|\\*)?"
#define URI_TEMPLATE                                                                          \
    "([!#$&(-;=?-\\[\\]_a-z~" IRI_SIGNS "]|%" HEX HEX "|\\{[+#./;?&]?" VARIABLE "(," VARIABLE \
    ")*\\})*"
#define POINTER "(/([^~]|~[01])*)?"

const struct format *format_find(const char *name)
{
    static const struct format formats[] = {
        {"date-time", "^" DATE "T" TIME "$", COUNT_UNLIMITED},
        {"date", "^" DATE "$", COUNT_UNLIMITED},
        {"time", "^" TIME "$", COUNT_UNLIMITED},
        {"duration", "^P(" DAYS "(" HOURS ")?|" HOURS "|" N "W)$", COUNT_UNLIMITED},
        {"email", "^" MAILBOX "@(" LABEL "\\.)+([a-zA-Z]{2,24}|xn--[a-z0-9]{2,24})$", 254},
        {"hostname", "^(" LABEL "\\.)*" LABEL "$", 253},
        {"ipv4", "^" IPV4 "$", COUNT_UNLIMITED},
        {"ipv6", "^(" IPV6 ")$", COUNT_UNLIMITED},
        {"uri", URI(""), COUNT_UNLIMITED},
        {"uri-reference", URI_REFERENCE(""), COUNT_UNLIMITED},
        {"iri", URI(IRI_SIGNS), COUNT_UNLIMITED},
        {"iri-reference", URI_REFERENCE(IRI_SIGNS), COUNT_UNLIMITED},
        {"uri-template", "^" URI_TEMPLATE "$", COUNT_UNLIMITED},
        {"json-pointer", "^" POINTER "$", COUNT_UNLIMITED},
        {"relative-json-pointer", "^(0|[1-9]\\d*)(#|" POINTER ")$", COUNT_UNLIMITED},
        {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$", COUNT_UNLIMITED},
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcmp(name, formats[i].name) == 0)
            return &formats[i];
    }
    return NULL;
}

#include "text/grammar/pattern/regex.h"

bool regex_add(struct grammar_builder *builder, uint32_t from, const char *regex,
               struct error *error)
{
    (void)builder, (void)from;
    return error_set(error, TROUPE_UNSUPPORTED, "the regex \"%.40s\" is not supported", regex);
}

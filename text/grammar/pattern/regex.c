/* The characters are spelt as plain UTF-8. */
#include "text/grammar/pattern/regex.h"

#include "text/grammar/pattern/pattern.h"

bool regex_add(struct grammar_builder *builder, uint32_t from, const char *regex,
               struct error *error)
{
    struct nfa nfa = nfa_empty(builder);
    struct counts lengths = {0, COUNT_UNLIMITED};
    bool is_parsed =
        pattern_parse((struct pattern){regex, .is_whole = true}, &lengths, &nfa, error);
    if (is_parsed)
        builder_skip(builder, nfa_then_edges(&nfa, from, lengths, SPELLING_RAW), GRAMMAR_END);
    nfa_free(&nfa);
    return is_parsed;
}

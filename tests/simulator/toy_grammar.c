/* The linker sends the engine's calls to reply_grammar_try here. */
#include "tests/simulator/toy_grammar.h"

#include "tests/simulator/toy_model.h"
#include "text/grammar/builder.h"
#include "text/reply/reply_grammar.h"

__typeof__(reply_grammar_try) __real_reply_grammar_try, __wrap_reply_grammar_try;

const struct grammar *__wrap_reply_grammar_try(const struct reply_style *style,
                                               const troupe_request *request, uint32_t max_edges,
                                               bool *is_too_large, struct arena *arena,
                                               struct error *error)
{
    if (!request->regex)
        return __real_reply_grammar_try(style, request, max_edges, is_too_large, arena, error);
    struct grammar_builder builder = builder_empty(arena->allocator, max_edges);
    uint32_t text = builder_node(&builder);
    builder_bytes(&builder, text, text, 0, 'd' - 1);
    builder_bytes(&builder, text, text, 'd' + 1, UINT8_MAX);
    builder_bytes(&builder, builder_then_text(&builder, text, "d"), text, 'a', 'b');
    builder_skip(&builder, text, GRAMMAR_END);
    const struct grammar *grammar = builder_finish(&builder, text, arena, error);
    *is_too_large = builder.is_too_large;
    builder_free(&builder);
    return grammar;
}

void toy_grammar_mask(uint32_t *mask, int32_t last)
{
    for (int token = 0; token < TINY_MODEL_TOKENS; token++)
        mask[token / 32] |= (uint32_t)(last != 'd' || token == 'a' || token == 'b') << token % 32;
}

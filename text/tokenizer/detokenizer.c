/* An incremental UTF-8 decoder over tokens' bytes. */
#include "text/tokenizer/detokenizer.h"

#include "text/tokenizer/piece.h"

static void text_append(struct detokenizer *state, const void *bytes, size_t size,
                        struct buffer *text)
{
    if (!(state->strips_space && *(const char *)bytes == ' '))
        buffer_append(text, bytes, size);
    state->strips_space = false;
}

static void replacement_append(struct detokenizer *state, struct buffer *text)
{
    text_append(state, "\xEF\xBF\xBD", 3, text);
    state->partial_size = 0;
}

/* The limits on a second byte rule out overlong forms, surrogates and what is past U+10FFFF. */
static bool byte_fits(const struct detokenizer *state, uint8_t byte)
{
    if (state->partial_size == 0)
        return byte < 0x80 || (byte >= 0xC2 && byte <= 0xF4);
    uint8_t lead = state->partial_size == 1 ? state->partial[0] : 0;
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    return byte >= low && byte <= high;
}

static void byte_take(struct detokenizer *state, uint8_t byte, struct buffer *text)
{
    state->partial[state->partial_size++] = byte;
    if (state->partial_size == character_size((char)state->partial[0])) {
        text_append(state, state->partial, state->partial_size, text);
        state->partial_size = 0;
    }
}

static void run_break(struct detokenizer *state, struct buffer *text)
{
    buffer_truncate(text, text->size - state->tentative_size);
    for (size_t i = 0; i < state->run_count; i++)
        replacement_append(state, text);
    state->tentative_size = 0;
    state->is_run_broken = true;
}

static bool run_extend(struct detokenizer *state, uint8_t byte, struct buffer *text)
{
    state->run_count++;
    if (state->is_run_broken) {
        replacement_append(state, text);
        return false;
    }
    if (!byte_fits(state, byte)) {
        run_break(state, text);
        return true;
    }
    size_t size = text->size;
    byte_take(state, byte, text);
    state->tentative_size += text->size - size;
    return false;
}

static bool run_end(struct detokenizer *state, struct buffer *text)
{
    bool breaks = state->run_count && state->partial_size;
    if (breaks)
        run_break(state, text);
    state->tentative_size = 0;
    state->run_count = 0;
    state->is_run_broken = false;
    return breaks;
}

bool detokenizer_push(struct detokenizer *state, const struct token *token, struct buffer *text)
{
    const uint8_t *bytes = (const uint8_t *)token->bytes;
    if (token->is_byte)
        return run_extend(state, bytes[0], text);
    bool took_back = run_end(state, text);
    for (size_t i = 0; i < token->size; i++) {
        if (state->partial_size && !byte_fits(state, bytes[i]))
            replacement_append(state, text);
        if (byte_fits(state, bytes[i]))
            byte_take(state, bytes[i], text);
        else
            replacement_append(state, text);
    }
    return took_back;
}

bool detokenizer_finish(struct detokenizer *state, struct buffer *text)
{
    bool took_back = run_end(state, text);
    if (state->partial_size)
        replacement_append(state, text);
    return took_back;
}

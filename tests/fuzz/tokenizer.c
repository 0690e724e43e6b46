/* The input is a tokenizer.json, a NUL, and a text. The text gives tokens that exist, and any run
 * of tokens gives UTF-8. */
#include <string.h>

#include "runtime/utf8.h"
#include "tests/fuzz/fuzz.h"
#include "text/reply/text_stream.h"

static void tokens_spell(const struct codec *codec, const struct buffer *tokens)
{
    struct arena arena = {.allocator = &allocator_system};
    struct text_stream_config config = {.codec = codec};
    REQUIRE(stop_table_init(&config.stops, (const char *[]){"ab"}, 1, &arena));
    struct text_stream *stream = text_stream_new(&config, &allocator_system);
    struct buffer text = {.allocator = &allocator_system};
    bool has_stopped = false;
    for (size_t i = 0; i < tokens->size / sizeof(int32_t) && !has_stopped; i++) {
        int32_t token = ((const int32_t *)tokens->bytes)[i];
        REQUIRE((uint32_t)token < codec_token_count(codec));
        has_stopped = text_stream_push(stream, token, &text);
    }
    if (!has_stopped)
        text_stream_finish(stream, &text);
    REQUIRE(utf8_valid_prefix(text.bytes, text.size) == text.size);
    buffer_free(&text);
    text_stream_free(stream);
    arena_free(&arena);
}

static void text_try(const struct codec *codec, const uint8_t *text, size_t size)
{
    troupe_request request = {.prompt = (const char *)text, .prompt_size = size};
    struct buffer tokens = {.allocator = &allocator_system};
    struct error error;
    if (codec_encode(codec, &request, SIZE_MAX, &tokens, NULL, &error))
        tokens_spell(codec, &tokens);

    buffer_truncate(&tokens, 0);
    for (size_t i = 0; i < size && codec_token_count(codec); i++)
        buffer_append(&tokens, &(uint32_t){(text[i] + i) % codec_token_count(codec)},
                      sizeof(int32_t));
    tokens_spell(codec, &tokens);
    buffer_free(&tokens);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t file_size = strnlen((const char *)data, size);
    folder_write(fuzz_folder(), "tokenizer.json", data, file_size);
    struct error error;
    struct codec *codec =
        codec_load(&(troupe_options){.model = fuzz_folder()->text}, &allocator_system, &error);
    if (codec && file_size + 1 < size)
        text_try(codec, data + file_size + 1, size - file_size - 1);
    codec_free(codec);
    return 0;
}

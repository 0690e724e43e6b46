/* The input is a chat template, a NUL and a reply. If the template has a format for calls, the
 * reply's parts are well formed, and the same however the reply is cut. */
#include "tests/fuzz/fuzz.h"
#include "tests/text/reply_checks.h"

static const char tools[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {"
    "  \"s\": {\"type\": \"string\"}, \"l\": {\"type\": \"array\"}}}}}]";

/* One token for each byte. */
static void tokenizer_write(void)
{
    json_t *vocabulary = json_object();
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        char spelling[8];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        json_object_set_new(vocabulary, spelling, json_integer(byte));
    }
    json_t *file =
        json_pack("{s{ss sb so s[]} s{ss}}", "model", "type", "BPE", "byte_fallback", true, "vocab",
                  vocabulary, "merges", "decoder", "type", "ByteFallback");
    char *text = json_dumps(file, 0);
    folder_write_text(fuzz_folder(), "tokenizer.json", text);
    free(text);
    json_decref(file);
    struct error error;
    struct tokenizer *tokenizer = tokenizer_load(fuzz_folder()->text, &allocator_system, &error);
    REQUIRE(tokenizer);
    tokenizer_free(tokenizer);
}

static void reply_check(const struct codec *codec, const char *text, size_t size)
{
    struct arena arena = {.allocator = &allocator_system};
    struct reply_style style;
    struct error error;
    troupe_request request = {
        .messages_json = "[]", .tools_json = tools, .single_tool_call = size % 5 == 0};
    if (reply_style_make(&style, codec, &request, &(struct buffer){.allocator = &allocator_system},
                         &arena, &error)) {
        struct reply_parts whole = reply_parse(&style, text, size, size, size % 2);
        struct reply_parts cut = reply_parse(&style, text, size, 1 + size % 3, size % 2);
        REQUIRE(parts_are_well_formed(&whole));
        REQUIRE(parts_are_equal(&whole, &cut));
        reply_parts_free(&whole);
        reply_parts_free(&cut);
    }
    arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *template = (const char *)data;
    const char *end = memchr(template, '\0', size);
    if (!end || utf8_valid_prefix(template, size) < size)
        return 0;
    static bool has_tokenizer;
    if (!has_tokenizer)
        tokenizer_write();
    has_tokenizer = true;
    struct error error;
    troupe_options options = {.model = fuzz_folder()->text, .chat_template = template};
    struct codec *codec = codec_load(&options, &allocator_system, &error);
    if (codec)
        reply_check(codec, end + 1, size - (size_t)(end + 1 - template));
    codec_free(codec);
    return 0;
}

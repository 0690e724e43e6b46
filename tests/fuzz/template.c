/* The input is a template. What it renders is UTF-8, with a mark for each byte. */
#include "runtime/utf8.h"
#include "tests/fuzz/fuzz.h"
#include "text/template/chat_template.h"

static const char conversation[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \" Be brief. \"},"
    "  {\"role\": \"user\", \"content\": \"ß 中 🦙\\n\\u0301\"},"
    "  {\"role\": \"assistant\", \"content\": \"<think>a</think>b\", \"tool_calls\": ["
    "    {\"id\": \"123456789\", \"function\": {\"name\": \"f\", \"arguments\": {\"x\": 1.5}}}]},"
    "  {\"role\": \"tool\", \"content\": \"2\", \"tool_call_id\": \"123456789\"}],"
    " \"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"f\", \"description\": \"d\","
    "  \"parameters\": {\"properties\": {\"x\": {\"type\": \"number\"}}}}}]}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    folder_write(fuzz_folder(), "chat_template.jinja", data, size);
    struct chat_template *template;
    struct error error;
    if (!chat_template_load(&template, fuzz_folder()->text, NULL, &allocator_system, &error))
        return 0;
    json_t *given = json_loads(conversation, 0, NULL);
    struct chat chat = {json_object_get(given, "messages"),
                        .tools = json_object_get(given, "tools")};
    struct marked_text out = marked_text_empty(&allocator_system);
    if (chat_template_render(template, &chat, &out, &error)) {
        REQUIRE(utf8_valid_prefix(out.text.bytes, out.text.size) == out.text.size);
        REQUIRE(out.from_caller.size == out.text.size);
    } else {
        REQUIRE(error.status == TROUPE_TEMPLATE);
    }
    marked_text_free(&out);
    json_decref(given);
    chat_template_free(template);
    return 0;
}

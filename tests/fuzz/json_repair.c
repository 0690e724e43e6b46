/* The input is JSON. Repair changes no text that jansson reads, nor one that it has repaired. */
#include "runtime/json_text.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL;
    struct buffer out = {.allocator = &allocator_system};
    json_text_repair(&out, (const char *)data, size, JSON_HUGE_AS_REAL);
    json_t *before = json_text_parse((const char *)data, size, flags, NULL);
    REQUIRE(!before || (out.size == size && memcmp(out.bytes, data, size) == 0));
    struct buffer again = {.allocator = &allocator_system};
    json_text_repair(&again, out.bytes, out.size, JSON_HUGE_AS_STRING);
    REQUIRE(again.size == out.size && memcmp(again.bytes, out.bytes, out.size) == 0);
    json_decref(before);
    buffer_free(&again);
    buffer_free(&out);
    return 0;
}

/* Errors, memory helpers and the heap. */
#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#include "kernels/draw.h"
#include "runtime/allocator.h"
#include "runtime/arena.h"
#include "runtime/buffer.h"
#include "runtime/byte_size.h"
#include "runtime/heap.h"
#include "runtime/json_file.h"
#include "runtime/utf8.h"
#include "tests/support/folder.h"
#include "tests/support/test_allocator.h"

TestSuite(runtime, .timeout = 60);

Test(runtime, an_error_gains_context_and_keeps_its_status)
{
    struct error error;
    error_errno(&error, ENOENT, "cannot open %s", "x");
    error_wrap(&error, "rank %d", 1);
    cr_assert_eq(error.status, TROUPE_NOT_FOUND);
    cr_assert_str_eq(error.message, "rank 1: cannot open x: No such file or directory");
}

Test(runtime, a_message_is_text_whatever_it_quotes_and_wherever_it_is_cut)
{
    char quoted[3 * ERROR_MESSAGE_BYTES] = "\xFF";
    while (strlen(quoted) < 2 * ERROR_MESSAGE_BYTES)
        strcat(quoted, "語");
    struct error error;
    error_set(&error, TROUPE_INVALID, "%s", quoted);
    cr_assert_eq(error.message[0], '?');
    for (int i = 0; i < 600; i++) {
        cr_assert_eq(utf8_valid_prefix(error.message, strlen(error.message)),
                     ERROR_MESSAGE_BYTES - 1);
        error_wrap(&error, "語");
    }
}

Test(runtime, sizes_read_as_people_write_them)
{
    cr_assert_str_eq(byte_size(1023).text, "1023 bytes");
    cr_assert_str_eq(byte_size(1536).text, "1.5 KiB");
    cr_assert_str_eq(byte_size(25700000000).text, "23.9 GiB");
    cr_assert_str_eq(byte_size(UINT64_MAX).text, "16.0 EiB");
}

Test(runtime, sizes_that_overflow_are_refused)
{
    struct arena arena = {.allocator = &allocator_system};
    struct buffer buffer = {.allocator = &allocator_system};
    cr_assert_null(allocator_new(&allocator_system, SIZE_MAX / 2, 4));
    cr_assert_null(allocator_new_aligned(&allocator_system, SIZE_MAX, 1));
    cr_assert_null(arena_new(&arena, SIZE_MAX / 2, 4));
    cr_assert_null(buffer_extend(&buffer, SIZE_MAX));
    cr_assert(arena.failed && buffer.failed);
}

Test(runtime, a_buffer_that_failed_keeps_its_bytes_and_takes_no_more)
{
    struct test_allocator test;
    test_allocator_init(&test, 2);
    struct buffer buffer = {.allocator = &test.allocator};
    cr_assert(buffer_append(&buffer, "abc", 3));
    cr_assert_null(buffer_extend(&buffer, 1000));
    cr_assert_not(buffer_append(&buffer, "d", 1));
    cr_assert_str_eq(buffer.bytes, "abc");
    buffer_free(&buffer);
    cr_assert_eq(test.live, 0);
}

Test(runtime, arena_blocks_are_zeroed_aligned_and_apart)
{
    struct test_allocator test;
    test_allocator_init(&test, 0);
    struct arena arena = {.allocator = &test.allocator};
    for (size_t size = 1; size < 5000; size += 37) {
        char *block = arena_new(&arena, size, 1);
        cr_assert(block && (uintptr_t)block % _Alignof(max_align_t) == 0);
        cr_assert_null(memchr(block, 0xAB, size));
        memset(block, 0xAB, size);
    }
    arena_free(&arena);
    cr_assert_eq(test.live, 0);
}

Test(runtime, a_json_file_may_have_a_bom_and_a_bad_one_names_its_line)
{
    struct path folder = folder_create();
    folder_write_text(&folder, "good", "\xEF\xBB\xBF{\"n\": 1000000000000000019884624838656}");
    folder_write_text(&folder, "bad", "{\n\n?}");
    struct error error;
    json_t *good = json_file_load(folder.text, "good", &error);
    cr_assert_eq(json_number_value(json_object_get(good, "n")), 1e30);
    json_decref(good);
    cr_assert_null(json_file_load(folder.text, "bad", &error));
    cr_assert(strstr(error.message, "/bad: not valid JSON at line 3"), "%s", error.message);
    folder_remove(&folder);
}

Test(runtime, the_heap_keeps_its_minimum_first_through_any_inserts_and_removals)
{
    enum {
        NODES = 200
    };
    struct heap heap = {0};
    struct heap_node nodes[NODES];
    bool is_in[NODES] = {0};
    for (uint64_t turn = 0; turn < 50000; turn++) {
        size_t i =
            turn % 3 == 0 && heap.first ? (size_t)(heap.first - nodes) : draw_bits(1, turn) % NODES;
        if (is_in[i]) {
            heap_remove(&heap, &nodes[i]);
        } else {
            nodes[i].key = (struct heap_key){(int64_t)(draw_bits(2, turn) % 50) - 25, turn,
                                             .tier = (uint32_t)(draw_bits(3, turn) % 3)};
            heap_insert(&heap, &nodes[i]);
        }
        is_in[i] = !is_in[i];

        const struct heap_node *least = NULL;
        size_t count = 0;
        for (size_t k = 0; k < NODES; k++) {
            count += is_in[k];
            if (is_in[k] && (!least || heap_key_less(nodes[k].key, least->key)))
                least = &nodes[k];
        }
        cr_assert(heap.first == least && heap.count == count);
    }
}

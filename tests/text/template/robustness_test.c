/* Damaged templates, failing allocations and threads, all on a template that uses everything. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "tests/support/test_allocator.h"
#include "tests/text/template/rendering.h"
#include "text/template/builtins/builtin.h"

TestSuite(robustness, .timeout = 120);

Test(robustness, any_one_allocation_may_fail)
{
    struct path folder = rendering_folder(rendering_tour);
    for (size_t fail_at = 1;; fail_at++) {
        struct test_allocator test;
        test_allocator_init(&test, fail_at);
        struct rendering rendering =
            rendering_of_folder(&folder, rendering_tour_chat, &test.allocator);
        cr_assert_eq(test.live, 0, "allocation %zu", fail_at);
        if (!test_allocator_has_failed(&test)) {
            cr_assert(rendering.succeeded, "%s", rendering.error.message);
            break;
        }
        cr_assert_eq(rendering.error.status, TROUPE_NO_MEMORY, "allocation %zu", fail_at);
    }
    folder_remove(&folder);
}

/* rendering_of itself checks for leaks, and that any output is valid UTF-8. */
static bool survives(const char *source, const char *chat, struct rendering *rendering)
{
    *rendering = rendering_of(source, chat);
    cr_assert(rendering->succeeded || (rendering->error.status == TROUPE_TEMPLATE &&
                                       strstr(rendering->error.message, ", column ")),
              "%s\n%s", source, rendering->error.message);
    return rendering->succeeded;
}

/* Overwrites a few bytes with noise, with spaces, or with another part of the template. */
static void source_mutate(char *source, unsigned *seed)
{
    size_t size = strlen(source);
    size_t count = 1 + rand_r(seed) % 8;
    char *at = source + rand_r(seed) % (size - count);
    int choice = rand_r(seed) % 8;
    if (choice == 0)
        *at = (char)(1 + rand_r(seed) % 255);
    else if (choice == 1)
        at[count] = '\0';
    else if (choice < 4)
        memset(at, ' ', count);
    else
        memmove(at, source + rand_r(seed) % (size - count), count);
}

Test(robustness, a_damaged_template_renders_or_fails_with_a_position)
{
    int rendered = 0;
    for (unsigned seed = 1; seed <= 2000; seed++) {
        char *source = strdup(rendering_tour);
        source_mutate(source, &(unsigned){seed});
        rendered += survives(source, rendering_tour_chat, &(struct rendering){0});
        free(source);
    }
    cr_assert_gt(rendered, 100, "too few mutants reach the interpreter");
}

static const char *operand_pick(unsigned *seed)
{
    static const char *const operands[] = {
        "x",
        "x",
        "x + 'é'",
        "[x, 'a']",
        "{x: x}",
        "(x, x)",
        "[[x, 1]]",
        "''",
        "' '",
        "'%s{}'",
        "'upper'",
        "[]",
        "missing",
        "none",
        "0",
        "1",
        "-3",
        "2.5",
        "1e400",
        "true",
        "x | select",
        "9223372036854775807",
        "-9223372036854775807 - 1",
    };
    return operands[rand_r(seed) % COUNT_OF(operands)];
}

/* The caller's text is all Qs, a letter that neither the templates nor the built-ins hold. */
static void marks_check(const char *source, const struct rendering *rendering)
{
    bool inside = false;
    for (const char *at = rendering->shown; *at; at++) {
        if (strncmp(at, "«", 2) == 0 || strncmp(at, "»", 2) == 0)
            inside = strncmp(at, "«", 2) == 0;
        cr_assert(inside || (*at != 'Q' && *at != 'q'), "%s\ngave %s", source, rendering->shown);
    }
}

/* `pattern` takes the subject, the name's size, the name and the arguments. */
static void table_exercise(const struct builtin *table, const char *pattern, unsigned seed)
{
    for (; table->signature; table++) {
        for (int i = 0; i < 40; i++) {
            char arguments[128] = "";
            for (int count = i % 4; count > 0; count--)
                sprintf(arguments + strlen(arguments), "%s, ", operand_pick(&seed));
            char source[256];
            snprintf(source, sizeof source, pattern, i % 8 < 4 ? "x" : operand_pick(&seed),
                     (int)strcspn(table->signature, "("), table->signature, arguments);
            struct rendering rendering;
            if (survives(source, "{'x': ' Qq Q\\nq '}", &rendering))
                marks_check(source, &rendering);
        }
    }
}

Test(robustness, every_builtin_takes_any_arguments_and_keeps_the_callers_marks)
{
    const char *filter =
        "{%% set r = (%s) | %.*s(%s) %%}{{ r if r is sequence else [r] if r is not "
        "iterable else r | list }}";
    table_exercise(builtin_number_filters, filter, 1);
    table_exercise(builtin_sequence_filters, filter, 2);
    table_exercise(builtin_text_filters, filter, 3);
    table_exercise(builtin_string_filter_methods, filter, 4);
    table_exercise(builtin_string_methods, "{{ (%s).%.*s(%s) }}", 5);
    table_exercise(builtin_dict_methods, "{{ {x: %s}.%.*s(%s) }}", 6);
    table_exercise(builtin_list_methods, "{{ [%s].%.*s(%s) }}", 7);
    table_exercise(builtin_loop_methods, "{%% for a in %s %%}{{ loop.%.*s(%s) }}{%% endfor %%}", 8);
    table_exercise(builtin_tests, "{{ [%s] | select('%.*s', %s) | list }}", 9);
    table_exercise(builtin_functions, "{{ [%s, %.*s(%s)] }}", 10);
}

struct renderer {
    const struct chat_template *template;
    struct chat chat;
    struct marked_text out;
    pthread_t thread;
};

static void *renderer_run(void *argument)
{
    struct renderer *renderer = argument;
    struct error error;
    for (int i = 0; i < 50; i++)
        chat_template_render(renderer->template, &renderer->chat, &renderer->out, &error);
    return NULL;
}

Test(robustness, threads_share_a_template_and_append_the_same_text)
{
    struct path folder = rendering_folder(rendering_tour);
    struct chat_template *template;
    struct error error;
    cr_assert(chat_template_load(&template, folder.text, NULL, &allocator_system, &error));
    size_t size = rendering_of_folder(&folder, NULL, &allocator_system).size;
    folder_remove(&folder);
    cr_assert_gt(size, 0);

    json_t *messages = json_pack("[{ssss}]", "role", "user", "content", "Hi");
    struct renderer renderers[4];
    for (struct renderer *each = renderers; each < renderers + COUNT_OF(renderers); each++) {
        *each = (struct renderer){.template = template,
                                  .chat = {.messages = messages, .now = RENDERING_NOW},
                                  .out = marked_text_empty(&allocator_system)};
        cr_assert_eq(pthread_create(&each->thread, NULL, renderer_run, each), 0);
    }
    for (size_t i = 0; i < COUNT_OF(renderers); i++) {
        pthread_join(renderers[i].thread, NULL);
        cr_assert_eq(renderers[i].out.text.size, 50 * size);
        cr_assert_str_eq(renderers[i].out.text.bytes, renderers[0].out.text.bytes);
    }
    for (size_t i = 0; i < COUNT_OF(renderers); i++)
        marked_text_free(&renderers[i].out);
    json_decref(messages);
    chat_template_free(template);
}

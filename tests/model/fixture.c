/* Edits and opens the running test's folder. */
#include "tests/model/fixture.h"

#include <fnmatch.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "runtime/allocator.h"
#include "tests/support/test_allocator.h"

struct path folder;
struct model *model;
const char *overrides;

void fixture_reset(void)
{
    model_close(model);
    model = NULL;
    if (folder.text[0])
        folder_remove(&folder);
    folder.text[0] = '\0';
}

void fixture_create(struct tiny_model shape)
{
    fixture_reset();
    folder = tiny_model_create(shape);
}

void fixture_create_family(const char *family, const char *changes)
{
    fixture_create((struct tiny_model){0});
    fixture_patch("config.json", family);
    fixture_patch("config.json", changes);
}

struct path fixture_path(const char *name)
{
    struct path path;
    struct error error;
    cr_assert(path_join(&path, folder.text, name, &error));
    return path;
}

void fixture_delete(const char *name)
{
    struct path path = fixture_path(name);
    cr_assert_eq(remove(path.text), 0);
}

void fixture_patch(const char *name, const char *changes)
{
    char text[1024];
    snprintf(text, sizeof text, "{%s}", changes);
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    struct path path = fixture_path(name);
    json_t *root =
        file_exists(folder.text, name) ? json_load_file(path.text, 0, NULL) : json_object();
    cr_assert_eq(json_object_update_new(root, json_loads(text, JSON_ALLOW_NUL, NULL)), 0, "%s",
                 text);
    cr_assert_eq(json_dump_file(root, path.text, 0), 0);
    json_decref(root);
}

void fixture_unset(const char *setting)
{
    struct path path = fixture_path("config.json");
    json_t *root = json_load_file(path.text, 0, NULL);
    cr_assert_eq(json_object_del(root, setting), 0);
    cr_assert_eq(json_dump_file(root, path.text, 0), 0);
    json_decref(root);
}

const struct model_config *expect_opened(bool random_weights)
{
    struct error error = {0};
    model_close(model);
    model = model_open(folder.text, overrides, random_weights, &allocator_system, &error);
    cr_assert_not_null(model, "%s", error.message);
    return model_config(model);
}

void expect_refused(bool random_weights, troupe_status status, const char *words)
{
    struct test_allocator counter;
    test_allocator_init(&counter, 0);
    struct error error = {0};
    cr_assert_null(model_open(folder.text, overrides, random_weights, &counter.allocator, &error),
                   "opened, though it should say: %s", words);
    char pattern[256];
    snprintf(pattern, sizeof pattern, "*%s*", words);
    cr_assert_eq(fnmatch(pattern, error.message, 0), 0, "no %s in: %s", pattern, error.message);
    cr_assert_eq(error.status, status, "%s: %s", troupe_status_name(error.status), error.message);
    cr_assert_not_null(strstr(error.message, folder.text), "no path in: %s", error.message);
    cr_assert_eq(counter.live, 0);
}

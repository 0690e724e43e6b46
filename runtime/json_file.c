/* Parses a file with jansson. */
#include "runtime/json_file.h"

#include <string.h>

#include "runtime/file.h"
#include "runtime/json_text.h"

static json_t *object_parse(struct file_contents text, struct error *error)
{
    if (text.size == 0) {
        error_set(error, TROUPE_CORRUPT, "the file is empty");
        return NULL;
    }
    size_t bom_size = text.size >= 3 && memcmp(text.bytes, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    json_error_t syntax;
    json_t *root = json_text_parse(text.bytes + bom_size, text.size - bom_size,
                                   JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &syntax);
    if (json_is_object(root))
        return root;

    if (root)
        error_set(error, TROUPE_CORRUPT, "expected a JSON object");
    else if (json_error_code(&syntax) == json_error_out_of_memory)
        error_no_memory(error);
    else
        error_set(error, TROUPE_CORRUPT, "not valid JSON at line %d, column %d: %s", syntax.line,
                  syntax.column, syntax.text);
    json_decref(root);
    return NULL;
}

json_t *json_file_load(const char *folder, const char *name, struct error *error)
{
    struct path path;
    struct file_contents text;
    if (!path_join(&path, folder, name, error) || !file_contents_read(&text, folder, name, error))
        return NULL;
    json_t *root = object_parse(text, error);
    file_contents_free(&text);
    if (!root)
        error_wrap(error, "%s", path.text);
    return root;
}

bool json_file_load_optional(json_t **json, const char *folder, const char *name,
                             struct error *error)
{
    return !file_exists(folder, name) || (*json = json_file_load(folder, name, error)) != NULL;
}

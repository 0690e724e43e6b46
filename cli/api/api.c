/* Renames the fields in a failure, from the library's names to a chat request's, and from those to
 * an API's own. */
#include "cli/api/api.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *chat_field_name(const char *field)
{
    static const char *const renamed[][2] = {
        {"prompt_tokens", "prompt"},
        {"messages_json", "messages"},
        {"tools_json", "tools"},
        {"template_kwargs_json", "chat_template_kwargs"},
        {"stop_tokens", "stop_token_ids"},
        {"logit_biases", "logit_bias"},
        {"json_schema", "response_format"},
        {"one_of", "guided_choice"},
        {"tool_name", "tool_choice"},
        {"allowed_tools", "tool_choice"},
        {"no_generation_prompt", "add_generation_prompt"},
        {"no_special_tokens", "add_special_tokens"},
        {"chat_special_tokens", "add_special_tokens"},
        {"keep_stop_string", "include_stop_str_in_output"},
        {"choices", "n"},
        {"timeout_ms", "timeout"},
    };
    for (size_t i = 0; i < sizeof renamed / sizeof *renamed; i++) {
        if (strcmp(field, renamed[i][0]) == 0)
            return renamed[i][1];
    }
    return field;
}

struct renaming {
    const struct field_name *names; /* may be NULL */
    const struct origins *origins;
    const char *field;     /* the failure's */
    const char *own_field; /* the client's name for it */
    struct buffer text;    /* the new message so far */
    bool names_field;      /* `text` says where the fault is */
};

static const char *own_name(const struct field_name *names, const char *chat_name)
{
    for (; names && names->chat; names++) {
        if (strcmp(chat_name, names->chat) == 0)
            return names->own;
    }
    return chat_name;
}

/* The origin of an element such as messages[3], or NULL. `after` follows the list's name, and is
 * moved past the index. */
static const char *element_origin(const struct origins *origins, const char *list,
                                  const char **after)
{
    bool is_message = strcmp(list, "messages") == 0;
    if (**after != '[' || (!is_message && strcmp(list, "tools") != 0))
        return NULL;
    char *end;
    size_t index = strtoul(*after + 1, &end, 10);
    const char *origin =
        *end == ']' ? origin_at(is_message ? &origins->messages : &origins->tools, index) : NULL;
    *after = origin ? end + 1 : *after;
    return origin;
}

/* Appends the word at `at`, and returns what follows it. A name that is also an English word, such
 * as stop, counts as a name only at the start of the message. */
static const char *word_rename(struct renaming *renaming, const char *at)
{
    const char *after = at + strspn(at, "abcdefghijklmnopqrstuvwxyz_");
    SCOPED char *word = alloc_format("%.*s", (int)(after - at), at);
    const char *name = element_origin(renaming->origins, word, &after);
    if (!name && strcmp(word, renaming->field) == 0 &&
        (renaming->text.size == 0 || strchr(word, '_')))
        name = renaming->own_field;
    renaming->names_field |= name != NULL;
    if (!name)
        name = strchr(word, '_') ? own_name(renaming->names, word) : word;
    buffer_append_text(&renaming->text, name);
    return after;
}

/* What is in quotes is the client's own text, and stays as it is. */
static void message_rename(struct renaming *renaming, const char *message)
{
    bool is_quoted = false;
    for (const char *at = message; *at;) {
        if (!is_quoted && (at == message || at[-1] == ' '))
            at = word_rename(renaming, at);
        is_quoted ^= *at == '"';
        if (*at)
            buffer_append(&renaming->text, at++, 1);
    }
}

bool fail_renamed(const struct api *api, const struct origins *origins, struct failure *failure)
{
    const struct failure old = *failure;
    if (!old.field[0])
        return false;
    bool is_form =
        origins->form && (strcmp(old.field, "json_schema") == 0 ||
                          strcmp(old.field, "one_of") == 0 || strcmp(old.field, "regex") == 0);
    const char *own = own_name(api->names, is_form ? origins->form : chat_field_name(old.field));
    struct renaming renaming = {api->names, origins, old.field, .own_field = own};
    buffer_append_text(&renaming.text, "");
    message_rename(&renaming, old.message);
    failure_format(failure, old.status, own, "%s", renaming.text.bytes);
    /* The errors of some APIs have no member for the field. */
    if (api->names && !renaming.names_field && !strstr(failure->message, own))
        failure_prepend(failure, "%s", own);
    buffer_free(&renaming.text);
    return false;
}

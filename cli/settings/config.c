/* Reads a config file by handing each value, as text, to the reader of its flag. */
#include "cli/settings/config.h"

#include "cli/base/console.h"
#include "cli/base/input.h"
#include "cli/settings/flags.h"

static bool apply_value(const struct flag *flag, struct settings *settings, const json_t *value,
                        struct failure *failure)
{
    const char *text = json_c_string(value);
    if (text)
        return flag_set(flag, settings, text, failure);
    /* A device may be a number, but it has to be kept as text. */
    if (flag->kind == FLAG_TEXT && json_is_integer(value))
        return flag_set(flag, settings, settings_keep(settings, "%lld", json_integer_value(value)),
                        failure);
    if (flag->kind == FLAG_TEXT || flag->kind == FLAG_LIST)
        return fail_usage(failure, "expected a string");
    SCOPED char *spelt = json_is_real(value) ? alloc_format("%.15g", json_real_value(value))
                                             : alloc_check(json_dumps(value, JSON_ENCODE_ANY));
    return flag_set(flag, settings, spelt, failure);
}

static bool apply_values(const struct flag *flag, struct settings *settings, const json_t *value,
                         struct failure *failure)
{
    if (flag->kind != FLAG_LIST || !json_is_array(value))
        return json_is_null(value) || apply_value(flag, settings, value, failure);
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (!apply_value(flag, settings, json_array_get(value, i), failure))
            return false;
    }
    return true;
}

static bool fail_unknown_key(const char *key, const struct command *command,
                             struct failure *failure)
{
    const char *nearest = flag_nearest_name(key, command->groups);
    if (nearest)
        return fail_usage(failure, "unknown key \"%s\". The nearest is \"%s\"", key, nearest);
    return fail_usage(failure, "unknown key \"%s\". See `troupe %s --help`", key, command->name);
}

static bool apply_object(struct settings *settings, json_t *object, struct failure *failure)
{
    const struct command *command = settings->command;
    bool seen[SETTINGS_MAX_FLAGS] = {0};
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
    {
        const struct flag *flag = flag_find(key);
        if (!flag)
            return fail_unknown_key(key, command, failure);
        if (flag->is_command_line_only)
            return fail_usage(failure, "\"%s\" belongs on the command line", key);
        if (seen[flag - flags])
            return fail_usage(failure, "\"%s\" is set twice", key);
        seen[flag - flags] = true;

        /* One file may serve several commands, and is checked in full by each. */
        struct settings unused = {.kept = settings->kept};
        bool is_for_command = flag->group & command->groups;
        bool applies = is_for_command && !flag_was_given(flag, settings);
        if (!apply_values(flag, applies ? settings : &unused, value, failure))
            return fail_wrap(failure, "\"%s\"", key);
        if (!is_for_command && !(flag->group & GROUPS_OPENING))
            console_log(TROUPE_LOG_WARNING, "%s: \"%s\" has no effect on `troupe %s`",
                        settings->config_path, key, command->name);
    }
    return true;
}

bool config_apply(struct settings *settings, struct failure *failure)
{
    struct buffer text = {0};
    bool was_read = input_read_all(settings->config_path, &text, failure);
    json_t *object = was_read ? json_parse_object(text.bytes, text.size, failure) : NULL;
    buffer_free(&text);
    if (object) {
        json_array_append_new(settings->kept, object);
        if (apply_object(settings, object, failure))
            return true;
    }
    failure->is_usage = true;
    return fail_wrap(failure, "%s", was_read ? settings->config_path : "--config");
}

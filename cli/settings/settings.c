/* Reads the command line. Flags may stand anywhere, as "--name value" or "--name=value". */
#include "cli/settings/settings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/base/input.h"
#include "cli/settings/config.h"
#include "cli/settings/flags.h"
#include "cli/settings/vllm_flags.h"
#include "cli/settings/vllm_values.h"

static const struct flag *find_flag(const char *typed)
{
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (flag->letter && flag->letter == typed[1] && !typed[2])
            return flag;
    }
    return typed[1] == '-' ? flag_find(typed + 2) : NULL;
}

static bool fail_unknown_flag(const struct command *command, const char *typed,
                              struct failure *failure)
{
    const char *nearest = flag_nearest_name(typed + strspn(typed, "-"), command->groups);
    if (find_flag(typed) || vllm_flag_find(typed))
        return fail_usage(failure, "%s is not a flag of `troupe %s`", typed, command->name);
    if (strchr(typed, ' '))
        return fail_usage(failure, "put -- before an argument that starts with a dash");
    if (!nearest)
        return fail_usage(failure, "unknown flag %s. See `troupe %s --help`", typed, command->name);
    return fail_usage(failure, "unknown flag %s. The nearest is --%s", typed, nearest);
}

/* The flag's first value, or NULL if it is missing. */
static const char *value_take(char ***cursor, bool is_switch)
{
    const char *equals = strchr(**cursor, '=');
    if (equals || is_switch)
        return equals ? equals + 1 : "true";
    const char *next = (*cursor)[1];
    if (!next || (strncmp(next, "--", 2) == 0 && (find_flag(next) || vllm_flag_find(next))))
        return NULL;
    return *++*cursor;
}

static const char *further_value_take(char ***cursor)
{
    const char *next = (*cursor)[1];
    return next && next[0] != '-' ? *++*cursor : NULL;
}

/* A list takes every word up to the next flag, if none of those could be an operand. */
static bool read_own_flag(struct settings *settings, const struct flag *flag, char ***cursor,
                          bool has_model, struct failure *failure)
{
    const char *value = value_take(cursor, !flag->value_name);
    if (!value)
        return fail_usage(failure, "--%s needs a value: --%s %s", flag->name, flag->name,
                          flag->value_name);
    bool takes_several = flag->kind == FLAG_LIST && has_model && !settings->command->operand;
    for (; value; value = takes_several ? further_value_take(cursor) : NULL) {
        if (!flag_set(flag, settings, value, failure))
            return fail_wrap(failure, "--%s", flag->name);
    }
    return true;
}

static bool read_vllm_flag(struct settings *settings, const struct vllm_flag *flag,
                           const char *typed, char ***cursor, struct failure *failure)
{
    const char *value = value_take(cursor, flag->arity == VLLM_SWITCH);
    if (!value)
        return fail_usage(failure, "%s needs a value", typed);
    bool ok = vllm_flag_apply(flag, settings, typed, value, failure);
    while (ok && flag->arity == VLLM_VALUES && (value = further_value_take(cursor)))
        ok = !flag->ours || vllm_flag_apply(flag, settings, typed, value, failure);
    return ok;
}

/* Leaves `*cursor` on the last argument that the flag used. */
static bool read_flag(struct settings *settings, char ***cursor, bool has_model,
                      struct failure *failure)
{
    const struct command *command = settings->command;
    SCOPED char *typed = alloc_format("%.*s", (int)strcspn(**cursor, "="), **cursor);
    const struct flag *own = find_flag(typed);
    if (own && own->group & command->groups)
        return read_own_flag(settings, own, cursor, has_model, failure);
    const struct vllm_flag *theirs = vllm_flag_find(typed);
    if (theirs && vllm_flag_group(theirs) & command->groups)
        return read_vllm_flag(settings, theirs, typed, cursor, failure);
    return fail_unknown_flag(command, typed, failure);
}

static bool place_operands(struct settings *settings, const char *const *operands,
                           struct failure *failure)
{
    if (*operands && !settings->options.model &&
        !flag_set(flag_find("model"), settings, *operands++, failure))
        return false;
    if (*operands && settings->command->operand)
        settings->operand = *operands++;
    if (*operands)
        return fail_usage(failure, "unexpected argument \"%s\". Quote text that has spaces",
                          *operands);
    return true;
}

/* Trailing white space, which an editor or `echo` leaves, is removed. */
static bool read_cluster_key(struct settings *settings, struct failure *failure)
{
    enum {
        MAX_BYTES = 4096
    };
    const char *path = settings->cluster_key_path;
    const char *variable = getenv("TROUPE_CLUSTER_KEY");
    if (!path && !(variable && *variable))
        return true;
    char *key = settings->cluster_key = alloc_zeroed(MAX_BYTES + 2, 1);
    size_t size;
    if (path) {
        FILE *file = fopen(path, "re");
        size = file ? fread(key, 1, MAX_BYTES + 1, file) : 0;
        int number = !file || ferror(file) ? errno : 0;
        if (file)
            fclose(file);
        if (number)
            return fail_errno(failure, number, "--cluster-key-file: %s", path);
    } else {
        size = (size_t)snprintf(key, MAX_BYTES + 2, "%s", variable);
    }
    if (size > MAX_BYTES || strlen(key) != size)
        return fail_usage(failure,
                          "the cluster key must be text of %d bytes at most. Make one "
                          "with `openssl rand -hex 32`",
                          MAX_BYTES);
    while (size > 0 && strchr(" \t\r\n", key[size - 1]))
        key[--size] = '\0';
    settings->options.cluster_key = key;
    return true;
}

static bool read_chat_template(struct settings *settings, struct failure *failure)
{
    const char *path = settings->chat_template_path;
    if (!path)
        return true;
    struct buffer text = {0};
    bool was_read = input_read_all(path, &text, failure) &&
                    (strlen(text.bytes) == text.size ||
                     fail(failure, TROUPE_INVALID, "%s holds a NUL, so it is not text", path));
    settings->options.chat_template = settings->chat_template = text.bytes;
    failure->is_usage = !was_read;
    return was_read || fail_wrap(failure, "--chat-template");
}

bool settings_parse(struct settings *settings, const struct command *command, char **arguments,
                    struct failure *failure)
{
    *settings = (struct settings){
        .command = command,
        .kept = alloc_check(json_array()),
        .options.size = sizeof settings->options,
        .request.size = sizeof settings->request,
        .workload = {.input_tokens = 128, .output_tokens = 128, .requests = 1},
        .runs = 1,
        .server = {.host = "127.0.0.1",
                   .port = 8000,
                   .max_connections = 4096,
                   .max_header_bytes = 32 << 10,
                   .max_body_bytes = 8 << 20,
                   .request_memory_bytes = 512 << 20,
                   .response_memory_bytes = 256 << 20,
                   .client_timeout_s = 30,
                   .drain_timeout_s = 30,
                   .log_rotation.old_files = 10},
    };
    const char *operands[4] = {0}; /* the model, the operand, the first extra argument, and NULL */
    size_t operand_count = 0;
    bool takes_flags = true;
    for (; *arguments && !settings->help && !settings->version; arguments++) {
        const char *argument = *arguments;
        if (!takes_flags || argument[0] != '-' || !argument[1]) {
            if (operand_count < 3)
                operands[operand_count++] = argument;
        } else if (strcmp(argument, "--") == 0) {
            takes_flags = false;
        } else if (!read_flag(settings, &arguments, operand_count || settings->options.model,
                              failure)) {
            return false;
        }
    }
    if (settings->help || settings->version)
        return true;
    if (!place_operands(settings, operands, failure) ||
        (settings->config_path && !config_apply(settings, failure)))
        return false;
    if (!settings->options.model)
        settings->options.model = DEFAULT_MODEL;
    /* The library reads 0 as "default", and a negative window as none. */
    double *window_s = &settings->options.recovery_window_s;
    if (settings_gave(settings, window_s) && *window_s == 0)
        *window_s = -1;
    return vllm_values_finish(settings, failure) && read_chat_template(settings, failure) &&
           (!(command->groups & GROUP_RANKS) || read_cluster_key(settings, failure));
}

void settings_free(struct settings *settings)
{
    json_decref(settings->kept);
    free(settings->chat_template);
    free(settings->cluster_key);
}

const char *settings_keep(struct settings *settings, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    SCOPED char *made = alloc_vformat(format, arguments);
    va_end(arguments);
    json_t *text = alloc_check(json_string_nocheck(made));
    json_array_append_new(settings->kept, text);
    return json_string_value(text);
}

bool settings_gave(const struct settings *settings, const void *member)
{
    for (const struct flag *flag = flags; flag->name; flag++) {
        if ((const char *)settings + flag->offset == member)
            return flag_was_given(flag, settings);
    }
    return false;
}

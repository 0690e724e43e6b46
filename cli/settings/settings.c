/* Reads the command line. Flags may stand anywhere, as "--name value" or "--name=value". */
#include "cli/settings/settings.h"

#include <errno.h>
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/base/input.h"
#include "cli/settings/config.h"
#include "cli/settings/flags.h"

static const struct flag *find_flag(const struct command *command, const char *argument,
                                    struct failure *failure)
{
    SCOPED char *typed = alloc_format("%.*s", (int)strcspn(argument, "="), argument);
    const struct flag *found = typed[1] == '-' ? flag_find(typed + 2) : NULL;
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (flag->letter && flag->letter == typed[1] && !typed[2])
            found = flag;
    }
    if (found && found->group & command->groups)
        return found;
    const char *nearest = flag_nearest_name(typed + strspn(typed, "-"), command->groups);
    if (found)
        (void)fail_usage(failure, "%s is not a flag of `troupe %s`", typed, command->name);
    else if (strchr(typed, ' '))
        (void)fail_usage(failure, "put -- before an argument that starts with a dash");
    else if (!nearest)
        (void)fail_usage(failure, "unknown flag %s. See `troupe %s --help`", typed, command->name);
    else
        (void)fail_usage(failure, "unknown flag %s. The nearest is --%s", typed, nearest);
    return NULL;
}

/* Leaves `*cursor` on the last argument that the flag used. */
static bool read_flag(struct settings *settings, char ***cursor, struct failure *failure)
{
    const char *argument = **cursor;
    const struct flag *flag = find_flag(settings->command, argument, failure);
    if (!flag)
        return false;
    const char *equals = strchr(argument, '=');
    const char *value = equals ? equals + 1 : "true";
    if (!equals && flag->value_name) {
        value = *++*cursor;
        bool is_next_flag = value && strncmp(value, "--", 2) == 0 && flag_find(value + 2);
        if (!value || is_next_flag)
            return fail_usage(failure, "--%s needs a value: --%s %s", flag->name, flag->name,
                              flag->value_name);
    }
    return flag_set(flag, settings, value, failure) || fail_wrap(failure, "--%s", flag->name);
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
        } else if (!read_flag(settings, &arguments, failure)) {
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
    return read_chat_template(settings, failure) &&
           (!(command->groups & GROUP_RANKS) || read_cluster_key(settings, failure));
}

void settings_free(struct settings *settings)
{
    json_decref(settings->config);
    free(settings->chat_template);
    free(settings->cluster_key);
}

troupe_request settings_request(const struct settings *settings)
{
    troupe_request request = settings->request;
    request.stop = settings->stop.strings;
    request.stop_count = settings->stop.count;
    request.has_seed = settings_gave(settings, &settings->request.seed);
    /* A top-p of 0 keeps the likeliest token alone, where the library would read it as "off". */
    if (settings_gave(settings, &settings->request.top_p) && request.top_p < FLT_MIN)
        request.top_k = 1;
    return request;
}

bool settings_gave(const struct settings *settings, const void *member)
{
    for (const struct flag *flag = flags; flag->name; flag++) {
        if ((const char *)settings + flag->offset == member)
            return flag_was_given(flag, settings);
    }
    return false;
}

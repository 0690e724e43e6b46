/* Writes each shell's completion from the tables of commands and flags. */
#include "cli/settings/completion.h"

#include <string.h>

#include "cli/base/buffer.h"
#include "cli/settings/flags.h"

/* `name` is what the help calls a value, such as N, or NULL. */
static bool is_path(const char *name)
{
    return name && (strcmp(name, "FILE") == 0 || strcmp(name, "MODEL") == 0);
}

/* Escapes text for use inside single quotes, and puts a backslash before each character in
 * `special`. */
static char *quoted(const char *text, const char *special)
{
    struct buffer result = {0};
    for (; *text; text++) {
        if (*text == '\'')
            buffer_format(&result, "'\\''");
        else
            buffer_format(&result, "%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
    return result.bytes;
}

static void bash_append_values(struct buffer *script)
{
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (is_path(flag->value_name))
            buffer_format(script, "    --%s) compopt -o default; return ;;\n", flag->name);
        else if (flag->value_name)
            buffer_format(script, "    --%s) words='%s' ;;\n", flag->name,
                          flag->choices ? flag->choices : "");
    }
}

static void bash_append_flags(struct buffer *script, const struct command *command)
{
    buffer_format(script, "        %s:-*) words='", command->name);
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (flag->group & command->groups)
            buffer_format(script, " --%s", flag->name);
    }
    buffer_format(script, "' ;;\n");
}

/* Bash splits --name=value into three words. */
char *completion_for_bash(const struct command *const *commands)
{
    struct buffer script = {0};
    buffer_format(&script, "_troupe() {\n"
                           "    local word=${COMP_WORDS[COMP_CWORD]} before=$3 words\n"
                           "    [[ $word != = ]] || word=\n"
                           "    [[ $before != = ]] || before=${COMP_WORDS[COMP_CWORD - 2]}\n"
                           "    case $before in\n");
    bash_append_values(&script);
    buffer_format(&script, "    *)\n"
                           "        local command=${COMP_WORDS[1]}\n"
                           "        ((COMP_CWORD > 1)) || command=help\n"
                           "        case $command:$word in\n"
                           "        help:-*) words='--help --version' ;;\n"
                           "        help:*) words='");
    for (const struct command *const *command = commands; *command; command++)
        buffer_format(&script, " %s", (*command)->name);
    buffer_format(&script, "' ;;\n");
    for (; *commands; commands++)
        bash_append_flags(&script, *commands);
    buffer_format(&script, "        *) compopt -o default; return ;;\n"
                           "        esac ;;\n"
                           "    esac\n"
                           "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n"
                           "}\n"
                           "complete -F _troupe troupe");
    return script.bytes;
}

static void zsh_append_flag(struct buffer *script, const struct flag *flag)
{
    SCOPED char *help = quoted(flag->help, "\\[]");
    if (flag->letter)
        buffer_format(script, " \\\n        '-%c[%s]'", flag->letter, help);
    buffer_format(script, " \\\n        '%s--%s%s[%s]", flag->kind == FLAG_LIST ? "*" : "",
                  flag->name, flag->value_name ? "=" : "", help);
    if (flag->value_name) {
        SCOPED char *name = quoted(flag->value_name, ":");
        buffer_format(script, ":%s:%s", name, is_path(flag->value_name) ? "_files" : "");
    }
    if (flag->choices)
        buffer_format(script, "(%s)", flag->choices);
    buffer_format(script, "'");
}

char *completion_for_zsh(const struct command *const *commands)
{
    struct buffer script = {0};
    buffer_format(&script, "#compdef troupe\n\nlocal -a subcommands=(\n");
    for (const struct command *const *command = commands; *command; command++) {
        SCOPED char *summary = quoted((*command)->summary, "");
        buffer_format(&script, "    '%s:%s'\n", (*command)->name, summary);
    }
    buffer_format(&script, ")\nif ((CURRENT == 2)) || [[ $words[2] == help ]]; then\n"
                           "    _describe command subcommands\n    return\nfi\n"
                           "shift words\n((CURRENT--))\ncase $words[1] in\n");
    for (; *commands; commands++) {
        const char *operand = (*commands)->operand;
        buffer_format(&script, "%s)\n    _arguments -S '1:MODEL:_files -/'", (*commands)->name);
        if (operand)
            buffer_format(&script, " '2:%s:%s'", operand, is_path(operand) ? "_files" : "");
        for (const struct flag *flag = flags; flag->name; flag++) {
            if (flag->group & (*commands)->groups)
                zsh_append_flag(&script, flag);
        }
        buffer_format(&script, " ;;\n");
    }
    buffer_format(&script, "esac");
    return script.bytes;
}

static void fish_append_flag(struct buffer *script, const struct flag *flag,
                             const struct command *const *commands)
{
    buffer_format(script, "\ncomplete -c troupe -n '__fish_seen_subcommand_from");
    for (; *commands; commands++) {
        if (flag->group & (*commands)->groups)
            buffer_format(script, " %s", (*commands)->name);
    }
    SCOPED char *help = quoted(flag->help, "\\");
    buffer_format(script, "' -l %s -d '%s'", flag->name, help);
    if (flag->letter)
        buffer_format(script, " -s %c", flag->letter);
    if (flag->value_name)
        buffer_format(script, is_path(flag->value_name) ? " -r" : " -x");
    if (flag->choices)
        buffer_format(script, " -a '%s'", flag->choices);
}

char *completion_for_fish(const struct command *const *commands)
{
    struct buffer script = {0};
    buffer_format(&script, "complete -c troupe -n __fish_use_subcommand -f");
    for (const struct command *const *command = commands; *command; command++) {
        SCOPED char *summary = quoted((*command)->summary, "\\");
        buffer_format(&script, "\ncomplete -c troupe -n __fish_use_subcommand -a %s -d '%s'",
                      (*command)->name, summary);
    }
    for (const struct flag *flag = flags; flag->name; flag++)
        fish_append_flag(&script, flag, commands);
    return script.bytes;
}

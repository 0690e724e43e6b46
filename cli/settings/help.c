/* Lays out the help from the tables of commands and flags. */
#include "cli/settings/help.h"

#include "cli/base/buffer.h"
#include "cli/settings/flags.h"

char *help_synopsis(const struct command *command)
{
    if (command->operand)
        return alloc_format("%s [MODEL] [%s]", command->name, command->operand);
    return alloc_format("%s [MODEL]", command->name);
}

char *help_for_program(const struct command *const *commands)
{
    struct buffer text = {0};
    buffer_format(&text, "Troupe runs large language models.\n\n"
                         "Usage: troupe COMMAND [ARGUMENTS] [FLAGS]\n\nCommands:\n");
    for (; *commands; commands++) {
        SCOPED char *usage = help_synopsis(*commands);
        buffer_format(&text, "  %-25s %s\n", usage, (*commands)->summary);
    }
    buffer_format(
        &text,
        "\n" MODEL_HELP "\n\n`troupe COMMAND --help` lists a command's flags. "
        "`troupe --version` shows the version.\n"
        "`troupe --generate man|bash|zsh|fish` prints the man page, or a shell's completion.\n\n"
        "The exit status is 0 on success, 1 on failure, 2 on bad usage and 130 after Ctrl-C.");
    return text.bytes;
}

static void append_group(struct buffer *text, enum flag_group group, const char *title)
{
    buffer_format(text, "\n\n%s:", title);
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (flag->group != group)
            continue;
        const char *value_name = flag->value_name ? flag->value_name : "";
        SCOPED char *usage = flag->letter ? alloc_format("-%c, --%s", flag->letter, flag->name)
                                          : alloc_format("--%s %s", flag->name, value_name);
        buffer_format(text, "\n  %-24s %s", usage, flag->help);
    }
}

char *help_for_command(const struct command *command)
{
    struct buffer text = {0};
    SCOPED char *usage = help_synopsis(command);
    buffer_format(&text, "Usage: troupe %s [FLAGS]\n\n%s.\n%s\n\n" MODEL_HELP, usage,
                  command->summary, command->details);
    for (const struct flag_heading *heading = flag_headings; heading->title; heading++) {
        if (command->groups & heading->group)
            append_group(&text, heading->group, heading->title);
    }
    return text.bytes;
}

/* The troupe program: finds the command, reads its settings, and turns its outcome into an exit
 * status. */
#include <stdlib.h>
#include <string.h>

#include "cli/base/alloc.h"
#include "cli/base/console.h"
#include "cli/base/spelling.h"
#include "cli/base/wait.h"
#include "cli/cluster/role.h"
#include "cli/commands/commands.h"
#include "cli/settings/completion.h"
#include "cli/settings/help.h"
#include "cli/settings/manual.h"

enum {
    EXIT_USAGE = 2,
    EXIT_SIGNAL_BASE = 128,
};

static const struct command *const commands[] = {
    &command_run,      &command_serve,  &command_batch,
    &command_tokenize, &command_worker, &command_doctor,
    &command_pull,     &command_bench,  NULL,
};

static bool print_version(struct failure *failure)
{
    SCOPED char *text = alloc_format("troupe %s", troupe_version());
    return console_write_line(text, failure);
}

static bool print_help(const struct command *command, struct failure *failure)
{
    SCOPED char *text = command ? help_for_command(command) : help_for_program(commands);
    return console_write_line(text, failure);
}

static bool print_generated(char **arguments, struct failure *failure)
{
    static const struct {
        const char *name;
        char *(*write)(const struct command *const *commands);
    } kinds[] = {
        {"man", manual_for_program},
        {"bash", completion_for_bash},
        {"zsh", completion_for_zsh},
        {"fish", completion_for_fish},
    };
    for (size_t i = 0; arguments[0] && !arguments[1] && i < sizeof kinds / sizeof *kinds; i++) {
        if (strcmp(arguments[0], kinds[i].name) == 0) {
            SCOPED char *text = kinds[i].write(commands);
            return console_write_line(text, failure);
        }
    }
    return fail_usage(failure, "--generate takes one of man, bash, zsh and fish");
}

static const struct command *find_command(const char *name, struct failure *failure)
{
    struct spelling spelling = {name, .may_be_abbreviated = true};
    for (const struct command *const *command = commands; *command; command++) {
        if (strcmp(name, (*command)->name) == 0)
            return *command;
        spelling_consider(&spelling, (*command)->name);
    }
    if (name[0] == '-')
        (void)fail_usage(failure, "a command must come before %s. See `troupe --help`", name);
    else if (!spelling.nearest)
        (void)fail_usage(failure, "unknown command \"%s\". See `troupe --help`", name);
    else
        (void)fail_usage(failure, "unknown command \"%s\". The nearest is \"%s\"", name,
                         spelling.nearest);
    return NULL;
}

static bool run_with_settings(const struct settings *settings, struct failure *failure)
{
    if (settings->help)
        return print_help(settings->command, failure);
    if (settings->version)
        return print_version(failure);
    bool is_quiet = settings->quiet;
    console_set_level(settings->verbose ? TROUPE_LOG_DEBUG
                      : is_quiet        ? TROUPE_LOG_WARNING
                                        : TROUPE_LOG_INFO);
    return role_run(settings, failure);
}

static bool dispatch(char **arguments, struct failure *failure)
{
    const char *name = arguments[0];
    if (!name) {
        SCOPED char *help = help_for_program(commands);
        return fail_usage(failure, "no command was given\n\n%s", help);
    }
    if (strcmp(name, "--version") == 0)
        return print_version(failure);
    if (strcmp(name, "--generate") == 0)
        return print_generated(arguments + 1, failure);
    bool wants_help = !strcmp(name, "--help") || !strcmp(name, "-h") || !strcmp(name, "help");
    if (wants_help && !arguments[1])
        return print_help(NULL, failure);
    const struct command *command = find_command(arguments[wants_help], failure);
    if (!command)
        return false;
    if (wants_help)
        return print_help(command, failure);

    struct settings settings;
    bool ok = settings_parse(&settings, command, arguments + 1, failure) &&
              run_with_settings(&settings, failure);
    settings_free(&settings);
    return ok;
}

int main(int count, char **arguments)
{
    console_open();
    struct failure failure;
    if (interrupt_install(&failure) && dispatch(arguments + (count > 0), &failure))
        return EXIT_SUCCESS;
    console_progress_end();
    if (interrupt_signal())
        return EXIT_SIGNAL_BASE + interrupt_signal();
    if (failure.message[0])
        console_log(TROUPE_LOG_ERROR, "%s", failure.message);
    return failure.is_usage ? EXIT_USAGE : EXIT_FAILURE;
}

/* Lays out the man page from the tables of commands and flags. */
#include "cli/settings/manual.h"

#include "cli/base/buffer.h"
#include "cli/settings/flags.h"
#include "cli/settings/help.h"

static const char ending[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.BR HF_HOME \", \" HF_HUB_CACHE\n"
    "Where downloads are kept, as in huggingface_hub.\n"
    ".TP\n.BR HF_TOKEN \", \" HF_ENDPOINT\n"
    "The token for gated and private models, and a mirror of the hub.\n"
    ".TP\n.B HF_HUB_OFFLINE\n"
    "1 forbids the network.\n"
    ".TP\n.B CUDA_VISIBLE_DEVICES\n"
    "The GPUs that may be used, which are then numbered from 0.\n"
    ".TP\n.BR TROUPE_API_KEY \", \" TROUPE_CLUSTER_KEY\n"
    "The server's key, and the ranks' shared secret.\n"
    ".SH EXIT STATUS\n"
    "0 on success, 1 on failure, 2 on bad usage, 130 after Ctrl-C and 143 after SIGTERM.\n"
    "A server that drains after either exits with 0.\n"
    ".SH SEE ALSO\n"
    "The whole manual is in\n.I share/doc/troupe\n"
    "under the prefix that holds this program, as are examples for the C library.";

/* Appends plain text and a line end. An indented line is an example, and keeps its own line. */
static void append_lines(struct buffer *page, const char *text)
{
    const char *line = text;
    for (const char *at = text; *at; at++) {
        if (at == line && *at == '.')
            buffer_format(page, "\\&");
        const char *escape = *at == '-'    ? "\\-"
                             : *at == '\\' ? "\\e"
                             : *at == '\'' ? "\\(aq"
                             : *at == '`'  ? "\\(ga"
                                           : NULL;
        if (escape)
            buffer_format(page, "%s", escape);
        else
            buffer_append(page, at, 1);
        if (*at == '\n') {
            buffer_format(page, "%s", *line == ' ' && at[1] != ' ' ? ".br\n" : "");
            line = at + 1;
        }
    }
    buffer_format(page, "\n");
}

static void append_command(struct buffer *page, const struct command *command)
{
    SCOPED char *usage = help_synopsis(command);
    SCOPED char *about = alloc_format("%s.\n%s", command->summary, command->details);
    buffer_format(page, ".TP\n.B troupe %s\n", usage);
    append_lines(page, about);
}

static void append_flag(struct buffer *page, const struct flag *flag)
{
    buffer_format(page, ".TP\n");
    if (flag->letter)
        buffer_format(page, "\\fB\\-%c\\fR, ", flag->letter);
    buffer_format(page, "\\fB\\-\\-");
    for (const char *at = flag->name; *at; at++)
        buffer_format(page, "%s%c", *at == '-' ? "\\" : "", *at);
    buffer_format(page, "\\fR");
    if (flag->value_name)
        buffer_format(page, " \\fI%s\\fR", flag->value_name);
    buffer_format(page, "\n");
    append_lines(page, flag->help);
}

static void append_group(struct buffer *page, const struct flag_heading *heading,
                         const struct command *const *commands)
{
    buffer_format(page, ".SS %s\nFor", heading->title);
    const char *separator = "";
    for (; *commands; commands++) {
        if ((*commands)->groups & heading->group) {
            buffer_format(page, "%s \\fB%s\\fR", separator, (*commands)->name);
            separator = ",";
        }
    }
    buffer_format(page, ".\n");
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (flag->group == heading->group)
            append_flag(page, flag);
    }
}

char *manual_for_program(const struct command *const *commands)
{
    struct buffer page = {0};
    buffer_format(&page,
                  ".TH TROUPE 1 \"\" \"Troupe %s\"\n.nh\n.ad l\n"
                  ".SH NAME\ntroupe \\- run large language models\n"
                  ".SH SYNOPSIS\n.B troupe\n.I COMMAND\n[\\fIARGUMENTS\\fR] [\\fIFLAGS\\fR]\n"
                  ".br\n.B troupe \\-\\-generate\n.BR man | bash | zsh | fish\n"
                  ".SH DESCRIPTION\n",
                  troupe_version());
    append_lines(&page, MODEL_HELP);
    buffer_format(&page, ".PP\nResults go to stdout, and progress and logs to stderr.\n"
                         ".B \\-\\-generate\nprints this page, or a shell's completion.\n"
                         ".SH COMMANDS\n");
    for (const struct command *const *command = commands; *command; command++)
        append_command(&page, *command);
    buffer_format(&page, ".SH OPTIONS\n");
    for (const struct flag_heading *heading = flag_headings; heading->title; heading++)
        append_group(&page, heading, commands);
    buffer_format(&page, "%s", ending);
    return page.bytes;
}

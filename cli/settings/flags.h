/* The one table behind the command line, the config file, the help, man page and completion. */
#pragma once

#include "cli/settings/settings.h"

enum flag_kind {
    FLAG_SWITCH, /* bool */
    FLAG_TEXT,   /* const char * */
    FLAG_LIST,   /* struct text_list; may be repeated */
    FLAG_OBJECT, /* const char *: a JSON object, to which a repeat adds its members */
    FLAG_COUNT,  /* uint32_t */
    FLAG_SEED,   /* uint64_t */
    FLAG_SIZE,   /* uint64_t */
    FLAG_FLOAT,
    FLAG_DOUBLE,
};

struct flag {
    const char *name;
    const char *value_name; /* NULL for a switch */
    const char *help;
    enum flag_group group;
    enum flag_kind kind;
    size_t offset; /* in struct settings */
    double min;
    double max;
    const char *choices; /* the values that a shell completes, separated by spaces; or NULL */
    char letter;
    bool is_command_line_only;
};

/* Ends with a flag whose name is NULL. */
extern const struct flag flags[];

struct flag_heading {
    enum flag_group group;
    const char *title;
};

/* The groups, in the order in which they are shown. Ends with one whose title is NULL. */
extern const struct flag_heading flag_headings[];

/* A typed name may have '_' for '-'. */
bool flag_name_is(const char *typed, const char *name);
const struct flag *flag_find(const char *name);
/* NULL if no name is close. */
const char *flag_nearest_name(const char *name, unsigned groups);
bool flag_was_given(const struct flag *flag, const struct settings *settings);

/* Checks and stores a value; `text` must outlive the settings. A switch is "true" or "false". A
 * failure's message says what the value must be, and leaves naming it to the caller. */
bool flag_set(const struct flag *flag, struct settings *settings, const char *text,
              struct failure *failure);

/* Formats the value of a flag that is set. The caller frees the result. NULL for the kinds that no
 * engine flag has. */
char *flag_spell(const struct flag *flag, const struct settings *settings);

/* The tools of a Messages request. Its conversation may load, add and remove tools, but a chat
 * template takes one list. So the model sees the tools that are in effect at the end. */
#pragma once

#include "cli/base/json.h"

/* Each object has the tools' names as its keys. */
struct tool_set {
    json_t *defined; /* every tool, in a chat request's form */
    json_t *hidden;  /* the tools that are deferred or removed */
};

struct tool_set tool_set_new(void);
void tool_set_free(struct tool_set *set);

/* Reads the body's `tools`, which may be NULL. */
bool tool_set_read(struct tool_set *set, json_t *tools, struct failure *failure);
/* Shows a tool, if the set has one of this name. */
void tool_set_load(struct tool_set *set, const char *name);
/* Each takes the member `tool` of a block of that type. */
bool tool_set_add(struct tool_set *set, json_t *change, struct failure *failure);
bool tool_set_remove(struct tool_set *set, json_t *change, struct failure *failure);

/* A new list of the tools that are not hidden. */
json_t *tool_set_list(const struct tool_set *set);
/* Sets tool_choice and parallel_tool_calls in `chat`, and loads a tool that is chosen by name. */
bool tool_choice_translate(struct tool_set *set, json_t *choice, json_t *chat,
                           struct failure *failure);

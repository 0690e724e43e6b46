/* The common flags of `vllm serve`, so that its command line works with `troupe` in its place.
 * Always: such a flag is applied, or says why it has nothing to set, or is refused by name. */
#pragma once

#include "cli/settings/flags.h"

enum vllm_arity {
    VLLM_SWITCH,
    VLLM_VALUE,
    VLLM_VALUES, /* every word up to the next flag */
};

/* Applies a value that Troupe's flag `ours` would not take as it is. A failure leaves naming vLLM's
 * flag to the caller. */
typedef bool vllm_reader(struct settings *settings, const struct flag *ours, const char *value,
                         struct failure *failure);

struct vllm_flag {
    const char *names; /* with their dashes, and separated by spaces */
    enum vllm_arity arity;
    const char *ours;  /* the name of Troupe's flag for the same thing, or NULL */
    vllm_reader *read; /* NULL if the value passes to `ours` as it is */
    /* The values that have nothing to set, separated by spaces. "*" is any value. */
    const char *idle_values;
    const char *reason; /* why those have nothing to set, or why the others are refused */
};

const struct vllm_flag *vllm_flag_find(const char *typed);
/* The commands that take this group take the flag. */
enum flag_group vllm_flag_group(const struct vllm_flag *flag);
/* A switch's value is "true". */
bool vllm_flag_apply(const struct vllm_flag *flag, struct settings *settings, const char *typed,
                     const char *value, struct failure *failure);

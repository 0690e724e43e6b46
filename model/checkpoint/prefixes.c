/* Finds the prefix by looking for the final norm, which every model has and none quantizes. */
#include "model/checkpoint/prefixes.h"

#include <stdio.h>
#include <string.h>

#include "model/checkpoint/module.h"
#include "runtime/integer.h"

#define BODY "model."

static const struct prefixes {
    const char *body; /* in place of BODY */
    const char *head; /* before any other name */
} layouts[] = {
    {BODY, ""},
    {"model.language_model.", ""},
    {"language_model.model.", "language_model."},
};

static struct tensor_name name_translate(const struct prefixes *prefixes, const char *name)
{
    bool is_in_body = strncmp(name, BODY, strlen(BODY)) == 0;
    struct tensor_name translated;
    snprintf(translated.text, sizeof translated.text, "%s%s",
             is_in_body ? prefixes->body : prefixes->head, is_in_body ? name + strlen(BODY) : name);
    return translated;
}

static const struct prefixes *prefixes_find(const struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        if (checkpoint_has(checkpoint, name_translate(&layouts[i], BODY "norm.weight").text))
            return &layouts[i];
    }
    return layouts;
}

static void module_rename(const char **name, const struct prefixes *prefixes, struct arena *arena)
{
    if (!*name)
        return;
    struct tensor_name translated = name_translate(prefixes, *name);
    *name = arena_copy(arena, translated.text, strlen(translated.text));
}

bool prefixes_apply(struct program *program, const struct checkpoint *checkpoint,
                    struct error *error)
{
    const struct prefixes *prefixes = prefixes_find(checkpoint);
    for (weight_id i = 0; prefixes != layouts && i < program->weight_count; i++) {
        struct program_weight *weight = &program->weights[i];
        module_rename(&weight->fused.module, prefixes, program->arena);
        for (uint32_t part = 0; part < weight->source.part_count; part++)
            module_rename(&weight->modules[part], prefixes, program->arena);
    }
    return !program->arena->failed || error_no_memory(error);
}

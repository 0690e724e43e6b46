/* The name of a checkpoint's first router shows which set of names it has. */
#include "model/families/renaming.h"

#include <stdio.h>
#include <string.h>

#include "model/checkpoint/matrix.h"

/* Returns `module` itself if no renaming applies, or if memory ran out. */
static const char *renamed(const char *module, const struct family *family, struct arena *arena)
{
    for (int i = 0; module && i < MAX_RENAMINGS && family->renamings[i].published; i++) {
        const char *end = strstr(module, family->renamings[i].published);
        if (!end || arena->failed)
            continue;
        char name[128];
        int size = snprintf(name, sizeof name, "%.*s%s", (int)(end - module), module,
                            family->renamings[i].resaved);
        const char *copy = arena_copy(arena, name, size);
        return copy ? copy : module;
    }
    return module;
}

bool renamings_apply(struct program *program, const struct family *family,
                     const struct checkpoint *checkpoint, struct error *error)
{
    if (!family->renamings[0].published)
        return true;
    struct arena *arena = program->arena;
    const struct program_weight *router = program->weights;
    while (router->source.kind != WEIGHT_ROUTER)
        router++;
    const char *name = renamed(router->modules[0], family, arena);
    bool is_resaved = matrix_is_stored((struct module){checkpoint, .name = name});
    for (weight_id i = 0; is_resaved && i < program->weight_count; i++) {
        struct program_weight *weight = &program->weights[i];
        weight->modules[0] = renamed(weight->modules[0], family, arena);
        weight->fused.module = renamed(weight->fused.module, family, arena);
    }
    return !arena->failed || error_no_memory(error);
}

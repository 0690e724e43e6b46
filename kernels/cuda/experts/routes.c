/* Sizes the routes by the program's largest routing. */
#include "kernels/cuda/experts/routes.h"

#include "kernels/program.h"
#include "runtime/integer.h"

struct cursor {
    char *memory;
    size_t bytes;
};

static void *array_take(struct cursor *cursor, size_t count, size_t size)
{
    size_t at = cursor->bytes;
    cursor->bytes += round_up(count * size, sizeof(struct row_tile));
    return cursor->memory ? cursor->memory + at : NULL;
}

size_t routes_place(struct routes *routes, char *memory, const struct program *program,
                    uint32_t rows)
{
    size_t logits = 0;
    size_t picks = 0;
    for (const struct op *op = program->ops; op < program->ops + program->op_count; op++) {
        logits = MAX(logits, (size_t)rows * op->routing.experts);
        picks = MAX(picks, (size_t)rows * op->routing.picks);
    }
    *routes = (struct routes){0};
    if (picks == 0)
        return 0;
    struct cursor cursor = {.bytes = 0};
    cursor.memory = memory;
    routes->counts = array_take(&cursor, 1, sizeof *routes->counts);
    routes->tiles = array_take(&cursor, picks, sizeof *routes->tiles);
    routes->logits = array_take(&cursor, logits, sizeof *routes->logits);
    routes->experts = array_take(&cursor, picks, sizeof *routes->experts);
    routes->weights = array_take(&cursor, picks, sizeof *routes->weights);
    routes->places = array_take(&cursor, picks, sizeof *routes->places);
    routes->sources = array_take(&cursor, picks, sizeof *routes->sources);
    return cursor.bytes;
}

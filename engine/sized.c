/* Copies as much of a host's struct as both sides know. */
#include "engine/sized.h"

#include <string.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"

#define SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)NULL)->field))

/* Padding holds anything. A field that took the place of some at the end would be read from an
 * older program's garbage, and a newer program's would look like a field that this library lacks.
 * So these end without padding, and what a later version adds must bring none. */
_Static_assert(SIZE_THROUGH(troupe_options, allocator) == sizeof(troupe_options), "padding");
_Static_assert(SIZE_THROUGH(troupe_request, tenant) == sizeof(troupe_request), "padding");
_Static_assert(SIZE_THROUGH(troupe_ceilings, cache_bytes) == sizeof(troupe_ceilings), "padding");
_Static_assert(SIZE_THROUGH(troupe_pipeline_options, allocator) == sizeof(troupe_pipeline_options),
               "padding");
_Static_assert(SIZE_THROUGH(troupe_stage_options, engine_count) == sizeof(troupe_stage_options),
               "padding");

enum {
    SIZE_MOST = 4096, /* a larger one was never set */
};

struct sized_type {
    const char *name;
    size_t first_size; /* in the first release */
    size_t size;
};

static bool sized_read(struct sized_type type, void *out, const void *given, struct error *error)
{
    memset(out, 0, type.size);
    if (!given)
        return error_invalid(error, NULL, "the %s is NULL", type.name);
    size_t size = *(const size_t *)given;
    if (size < type.first_size || size > SIZE_MOST)
        return error_invalid(error, "size", "set the size field to sizeof(%s)", type.name);
    for (size_t at = type.size; at < size; at++) {
        if (((const char *)given)[at] != 0)
            return error_set(error, TROUPE_UNSUPPORTED,
                             "the %s sets a field that libtroupe %s does not have. Upgrade it.",
                             type.name, troupe_version());
    }
    memcpy(out, given, MIN(size, type.size));
    return true;
}

const troupe_allocator *allocator_or_system(const troupe_allocator *given)
{
    return given && given->reallocate && given->release ? given : &allocator_system;
}

const troupe_allocator *options_allocator(const troupe_options *options)
{
    return allocator_or_system(options->allocator);
}

static bool allocator_check(const troupe_allocator *given, struct error *error)
{
    return !given || allocator_or_system(given) == given ||
           error_invalid(error, "allocator", "an allocator needs both of its functions");
}

static bool options_read(troupe_options *out, const troupe_options *given, bool needs_model,
                         struct error *error)
{
    struct sized_type type = {"troupe_options", SIZE_THROUGH(troupe_options, allocator),
                              sizeof *out};
    if (!sized_read(type, out, given, error) || !allocator_check(out->allocator, error))
        return false;
    if (out->model ? !*out->model : needs_model)
        return error_invalid(error, "model", "set the model to a Hugging Face model folder");
    return true;
}

bool sized_read_options(troupe_options *out, const troupe_options *given, struct error *error)
{
    return options_read(out, given, true, error);
}

bool sized_read_check_options(troupe_options *out, const troupe_options *given, struct error *error)
{
    return options_read(out, given, false, error);
}

bool sized_read_request(troupe_request *out, const troupe_request *given, struct error *error)
{
    struct sized_type type = {"troupe_request", SIZE_THROUGH(troupe_request, tool_name),
                              sizeof *out};
    return sized_read(type, out, given, error);
}

bool sized_check_ceilings(const troupe_ceilings *given, struct error *error)
{
    troupe_ceilings read;
    struct sized_type type = {"troupe_ceilings", SIZE_THROUGH(troupe_ceilings, flops_per_s),
                              sizeof read};
    return sized_read(type, &read, given, error);
}

bool sized_read_pipeline_options(troupe_pipeline_options *out, const troupe_pipeline_options *given,
                                 struct error *error)
{
    struct sized_type type = {"troupe_pipeline_options",
                              SIZE_THROUGH(troupe_pipeline_options, allocator), sizeof *out};
    return sized_read(type, out, given, error) && allocator_check(out->allocator, error);
}

bool sized_read_stage_options(troupe_stage_options *out, const troupe_stage_options *given,
                              struct error *error)
{
    struct sized_type type = {"troupe_stage_options",
                              SIZE_THROUGH(troupe_stage_options, engine_count), sizeof *out};
    return sized_read(type, out, given, error);
}

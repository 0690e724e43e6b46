/* Checks the size field of a struct that the host has filled, and copies the struct. */
#include "engine/sized.h"

#include <string.h>

#include "runtime/allocator.h"

enum {
    MAX_SIZE = 4096, /* a larger size field was never initialised */
};

/* A binding for another language may declare the first fields and end the struct in a block of
 * zeros, as examples/stream.py does. Such a struct is longer than the header's. */
static bool is_zero_padded(const char *given, size_t given_size, size_t size)
{
    while (size < given_size && given[size] == 0)
        size++;
    return size == given_size;
}

static bool sized_read(const char *type, void *out, size_t size, const void *given,
                       struct error *error)
{
    memset(out, 0, size);
    if (!given)
        return error_invalid(error, NULL, "the %s is NULL", type);
    size_t given_size = *(const size_t *)given;
    if (given_size == 0 || given_size > MAX_SIZE)
        return error_invalid(error, "size", "set the size field to sizeof(%s)", type);
    if (!is_zero_padded(given, given_size, size))
        return error_set(error, TROUPE_UNSUPPORTED,
                         "the size field is %zu, but sizeof(%s) is %zu in libtroupe %s. Rebuild "
                         "the program against that version's headers",
                         given_size, type, size, troupe_version());
    memcpy(out, given, size);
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
    if (!sized_read("troupe_options", out, sizeof *out, given, error) ||
        !allocator_check(out->allocator, error))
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
    return sized_read("troupe_request", out, sizeof *out, given, error);
}

bool sized_check_ceilings(const troupe_ceilings *given, struct error *error)
{
    troupe_ceilings read;
    return sized_read("troupe_ceilings", &read, sizeof read, given, error);
}

bool sized_read_pipeline_options(troupe_pipeline_options *out, const troupe_pipeline_options *given,
                                 struct error *error)
{
    return sized_read("troupe_pipeline_options", out, sizeof *out, given, error) &&
           allocator_check(out->allocator, error);
}

bool sized_read_stage_options(troupe_stage_options *out, const troupe_stage_options *given,
                              struct error *error)
{
    return sized_read("troupe_stage_options", out, sizeof *out, given, error);
}

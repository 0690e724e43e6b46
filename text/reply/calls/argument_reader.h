/* Turns one call's arguments into a JSON object as their text arrives, in any layout. */
#pragma once

#include "text/grammar/schema/schema.h"
#include "text/reply/calls/value_reader.h"

enum argument_state {
    ARGUMENTS_OBJECT, /* one value holds them all */
    ARGUMENTS_NEXT,
    ARGUMENTS_KEY,
    ARGUMENTS_VALUE,
    /* The rest are for CALL_TAGGED. */
    ARGUMENTS_TAG_START,
    ARGUMENTS_TRIAL, /* a value that is held until it proves to be JSON or a string */
    ARGUMENTS_STRING,
    ARGUMENTS_TAG_END,
};

struct argument_reader {
    const struct call_format *format;
    const struct schema_properties *properties; /* or NULL */
    enum argument_state state;
    struct value_reader value;
    struct buffer trial; /* the JSON of the value on trial */
    size_t item_start;   /* of the key or the tagged value */
    size_t tag_end;      /* the value on trial has no value_end before this */
    unsigned kinds;      /* that the tagged value may have */
    bool is_cdata;
    size_t count;
};

struct argument_reader argument_reader_new(const struct call_format *format,
                                           const troupe_allocator *allocator);
void argument_reader_free(struct argument_reader *reader);
/* Starts on a call's arguments. `properties` gives the types of tagged values, and may be NULL. */
void argument_reader_begin(struct argument_reader *reader,
                           const struct schema_properties *properties);

/* As value_reader_advance, except that the object is whole on MATCH_NO too. It then has the
 * arguments from before the fault. */
enum match argument_reader_advance(struct argument_reader *reader, struct cursor *cursor,
                                   struct buffer *json);

/* False if the key is too long to be read, or its start would be taken for markup. */
bool argument_key_fits(const struct call_format *format, const char *key);

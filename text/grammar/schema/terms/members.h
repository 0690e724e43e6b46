/* What a term says of an object's members. */
#pragma once

#include "text/grammar/schema/terms/terms.h"

struct member_name {
    const char *name;     /* points into the schema */
    const json_t *lister; /* the first schema whose `properties` lists it, or NULL */
    bool is_required;
    bool is_required_by_lister;
};

/* The names that a term's constraints mention. Those that `properties` lists come first, in order.
 */
struct member_names {
    struct interner numbers;
    struct buffer list;
};

struct member_names member_names_list(struct schema_reader *reader, struct term term);
void member_names_free(struct member_names *names);
/* Finds or adds a name. The pointer is valid until the next one is added. NULL if the builder has
 * failed. */
struct member_name *member_names_add(struct schema_reader *reader, struct member_names *names,
                                     const char *name);

static inline uint32_t member_names_count(const struct member_names *names)
{
    return (uint32_t)BUFFER_COUNT(&names->list, struct member_name);
}

static inline struct member_name *member_name_at(const struct member_names *names, uint32_t index)
{
    return (struct member_name *)names->list.bytes + index;
}

/* One name, or else any unlisted name that matches just the given patterns. */
struct member_key {
    const char *name;
    const char *const *matched;
    size_t matched_count;
};

/* The conjunction for the value of such a member. */
uint32_t member_schemas(struct schema_reader *reader, struct term term, struct member_key key);
/* The conjunction for every member's name. */
uint32_t member_name_schemas(struct schema_reader *reader, struct term term);
/* False if some schema allows only the names that it lists. */
bool member_may_be_unlisted(struct schema_reader *reader, struct term term);
/* The schema or the list of names of a CONSTRAINT_DEPENDENCY or a CONSTRAINT_COMPANIONS. */
const json_t *dependency_of(const struct constraint *constraint);

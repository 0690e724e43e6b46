/* Access to a value's parts: a.b, a[b] and a[b:c:d]. A missing part is undefined, and access to an
 * undefined value is an error. */
#pragma once

#include "text/template/values/value.h"

/* As in Jinja, the dot tries methods before keys, and the brackets try keys first. */
struct value access_attribute(struct sandbox *box, struct value owner, struct value name);
struct value access_item(struct sandbox *box, struct value owner, struct value key);
/* Attributes alone, and never a dict's keys. */
struct value access_member(struct sandbox *box, struct value owner, struct value name);
/* `path` is an integer, or keys and indices joined by dots, as filters take them. */
struct value access_path(struct sandbox *box, struct value owner, struct value path);

/* `bounds` is start, stop and step, each an integer or None. */
struct value access_slice(struct sandbox *box, struct value sequence, const struct value bounds[3]);

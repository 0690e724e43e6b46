/* Values as text, the way Python prints them. */
#pragma once

#include "text/template/values/value.h"

/* Python's str() and repr(). */
void print_value(struct writer *out, struct value value);
void print_repr(struct writer *out, struct value value);
struct str print_to_str(struct sandbox *box, struct value value);

/* The value as markup: its text with HTML's special characters escaped, unless it is markup. */
struct value print_to_markup(struct sandbox *box, struct value value);

/* An escape_fn returns the escape for a character, or NULL to keep the character. It writes into
 * `spare` if the escape is not a constant. */
struct escape {
    char text[16];
};
typedef const char *escape_fn(int32_t character, struct escape *spare);

/* An escape has the mark of the character that it stands for. */
void print_escaped(struct writer *out, struct str s, escape_fn *escape);

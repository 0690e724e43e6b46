/* Finds whether a template takes a message's text as a string, or only in a list of parts, as some
 * multimodal models' templates do. */
#pragma once

#include "text/template/chat_template.h"

/* Makes the template wrap the text of each role that needs it. Fails only if memory runs out. */
bool content_form_find(struct chat_template *template, const troupe_allocator *allocator,
                       struct error *error);

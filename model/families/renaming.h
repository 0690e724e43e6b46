/* transformers gives some modules of some families new names, and may save a model under those. */
#pragma once

#include "model/checkpoint/checkpoint.h"
#include "model/families/family.h"

/* Gives the program's weights the family's new names, if the checkpoint has those. */
bool renamings_apply(struct program *program, const struct family *family,
                     const struct checkpoint *checkpoint, struct error *error);

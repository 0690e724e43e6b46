/* Finds the files that are installed with the library: the CUDA module and the helper program. */
#pragma once

#include "runtime/file.h"

/* Beside the library that holds this code, or the program if it is linked in; or else in the folder
 * troupe/ there, where an install puts it. If the file is absent, the error ends with `remedy`. */
bool installed_file_find(struct path *path, const char *name, const char *remedy,
                         struct error *error);

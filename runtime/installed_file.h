/* Finds the files that are installed with the library: the CUDA module and troupe-rank. */
#pragma once

#include "runtime/file.h"

/* Looks in the folder of the library (or of the program, if linked statically), and then in its
 * subfolder troupe/, where an install puts them. If the file is absent, the error ends with
 * `remedy`. */
bool installed_file_find(struct path *path, const char *name, const char *remedy,
                         struct error *error);

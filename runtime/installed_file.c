/* Asks the dynamic loader where this code came from. */
#include "runtime/installed_file.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#define INSTALLED_FOLDER "troupe"

bool installed_file_find(struct path *path, const char *name, const char *remedy,
                         struct error *error)
{
    Dl_info info;
    struct link_map *holder = NULL;
    dladdr1((void *)installed_file_find, &info, (void **)&holder, RTLD_DL_LINKMAP);
    const char *own = holder && holder->l_name[0] ? holder->l_name : "/proc/self/exe";
    struct path folder;
    if (!realpath(own, folder.text))
        return error_set(error, TROUPE_NOT_FOUND,
                         "%s cannot be found, nor %s beside it. Load Troupe by its full path", own,
                         name);
    *strrchr(folder.text, '/') = '\0';
    /* The "/." requires a folder: in a build tree, `troupe` is the program. */
    if (!file_exists(folder.text, name) && file_exists(folder.text, INSTALLED_FOLDER "/.")) {
        struct path library_folder = folder;
        if (!path_join(&folder, library_folder.text, INSTALLED_FOLDER, error))
            return false;
    }
    return path_join(path, folder.text, name, error) &&
           (file_exists(folder.text, name) ||
            error_set(error, TROUPE_NOT_FOUND, "%s is missing. %s", path->text, remedy));
}

/* Scratch folders under TMPDIR. */
#include "tests/support/folder.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(bool succeeded, const char *what)
{
    if (!succeeded) {
        perror(what);
        abort();
    }
}

static struct path join(const char *folder, const char *name)
{
    struct path path;
    struct error error;
    require(path_join(&path, folder, name, &error), name);
    return path;
}

struct path folder_create(void)
{
    const char *parent = getenv("TMPDIR");
    struct path folder = join(parent ? parent : "/tmp", "troupe-test-XXXXXX");
    require(mkdtemp(folder.text) != NULL, folder.text);
    return folder;
}

void folder_write(const struct path *folder, const char *name, const void *bytes, size_t size)
{
    struct path path = join(folder->text, name);
    FILE *file = fopen(path.text, "wb");
    require(file != NULL, path.text);
    require(fwrite(bytes, 1, size, file) == size && fclose(file) == 0, path.text);
}

void folder_write_text(const struct path *folder, const char *name, const char *text)
{
    folder_write(folder, name, text, strlen(text));
}

static int entry_remove(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

void folder_remove(const struct path *folder)
{
    require(nftw(folder->text, entry_remove, 8, FTW_DEPTH | FTW_PHYS) == 0, folder->text);
}

bool folder_of_test_data(struct path *path, const char *name)
{
    const char *data = getenv("TROUPE_TEST_DATA");
    if (data && *data)
        *path = join(data, name);
    return data && *data;
}

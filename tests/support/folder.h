/* Folders for tests: scratch ones to write in, and the shared test data. A failure here is the
 * machine's and not the product's, so it aborts the test. */
#pragma once

#include "runtime/file.h"

struct path folder_create(void);
void folder_write(const struct path *folder, const char *name, const void *bytes, size_t size);
void folder_write_text(const struct path *folder, const char *name, const char *text);
void folder_remove(const struct path *folder);

/* $TROUPE_TEST_DATA/name. False if the variable is not set, and the test should skip. */
bool folder_of_test_data(struct path *path, const char *name);

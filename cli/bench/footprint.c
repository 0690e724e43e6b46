/* Reads the footprint from /proc/self/smaps. Simpler sources mislead: getrusage carries a parent's
 * peak across exec, and /proc/self/status counts a GPU driver's pinned memory as mapped files. */
#include "cli/bench/footprint.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/base/alloc.h"

/* Parses a line such as "Rss: 12 kB". Returns 0 for a line of another field. */
static double field_bytes(const char *line, const char *field)
{
    return strncmp(line, field, strlen(field)) == 0 ? strtod(line + strlen(field), NULL) * 1024 : 0;
}

static double peak_bytes(FILE *status)
{
    SCOPED char *line = NULL;
    size_t capacity = 0;
    double bytes = 0;
    while (getline(&line, &capacity, status) > 0)
        bytes += field_bytes(line, "VmHWM:");
    return bytes;
}

static bool heading_names_file(char *heading)
{
    heading[strcspn(heading, "\n")] = '\0';
    const char *path = strchr(heading, '/');
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

/* Each mapping has a heading that starts with its addresses, followed by its fields. For a mapped
 * file, only the pages that were copied on write are counted. */
static double beyond_files_bytes(FILE *smaps)
{
    SCOPED char *line = NULL;
    size_t capacity = 0;
    double bytes = 0;
    bool is_file = false;
    while (getline(&line, &capacity, smaps) > 0) {
        if (line[strspn(line, "0123456789abcdef")] == '-')
            is_file = heading_names_file(line);
        else
            bytes += field_bytes(line, is_file ? "Anonymous:" : "Rss:");
    }
    return bytes;
}

static double proc_read(const char *path, double (*count_bytes)(FILE *))
{
    FILE *file = fopen(path, "re");
    if (!file)
        return NAN;
    double bytes = count_bytes(file);
    fclose(file);
    return bytes > 0 ? bytes : NAN;
}

struct footprint footprint_read(void)
{
    struct footprint footprint;
    footprint.beyond_files_bytes = proc_read("/proc/self/smaps", beyond_files_bytes);
    footprint.peak_bytes = proc_read("/proc/self/status", peak_bytes);
    return footprint;
}

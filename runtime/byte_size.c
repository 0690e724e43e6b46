/* Formats byte counts with integers alone, so the host's locale cannot change the decimal point. */
#include "runtime/byte_size.h"

#include <stdio.h>

struct byte_size byte_size(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct byte_size size;
    if (bytes < 1024) {
        snprintf(size.text, sizeof size.text, "%u bytes", (unsigned)bytes);
        return size;
    }
    int unit = 0;
    for (; bytes >= 1 << 20; bytes >>= 10)
        unit++;
    unsigned tenths = (unsigned)((bytes * 10 + 512) / 1024);
    snprintf(size.text, sizeof size.text, "%u.%u %s", tenths / 10, tenths % 10, units[unit]);
    return size;
}

/* Byte counts as people read them, for messages: `"%s", byte_size(n).text` gives "13.4 GiB". */
#pragma once

#include <stdint.h>

struct byte_size {
    char text[32];
};

struct byte_size byte_size(uint64_t bytes);

/* Puts page.html into the program as it is. */
#include "cli/server/page.h"

__asm__(".pushsection .rodata\n"
        ".global page_html\n"
        ".hidden page_html\n"
        "page_html:\n"
        ".incbin \"" PAGE_FILE "\"\n"
        ".byte 0\n"
        ".popsection");

/* The page at /. */
#pragma once

extern const char page_html[];

/* The host memory that this process takes. */
#pragma once

/* Each is NaN where the system does not say. */
struct footprint {
    double peak_bytes;         /* the most that has been resident */
    double beyond_files_bytes; /* resident now, less the pages that are a mapped file's */
};

struct footprint footprint_read(void);

/* The host memory that this process takes. */
#pragma once

/* Each is NaN where the system does not say. */
struct footprint {
    double peak_bytes;         /* the peak resident size */
    double beyond_files_bytes; /* resident now, not counting the pages of mapped files */
};

struct footprint footprint_read(void);

/* How much of this machine the process may use, given its affinity and its control groups. `root`
 * is a prefix for /proc and /sys, and is "" for the real ones. A file that cannot be read sets no
 * limit. */
#pragma once

#include <stdint.h>

struct machine_memory {
    uint64_t total_bytes;
    uint64_t available_bytes; /* includes page cache that can be reclaimed */
};

/* At least 1. */
uint32_t machine_cpus(const char *root);
struct machine_memory machine_memory(const char *root);
/* Narrows the calling thread's affinity to the CPUs near a PCI device, and returns their number. If
 * the thread may use none of them, this changes nothing and returns 0. */
uint32_t machine_move_near(const char *root, const char *pci_address);

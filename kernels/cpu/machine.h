/* How much of this machine the process may use, given its affinity and its control groups.
 * `root` stands before /proc and /sys: "" for the real ones. What cannot be read sets no limit. */
#pragma once

#include <stdint.h>

struct machine_memory {
    uint64_t total_bytes;
    uint64_t available_bytes; /* page cache that can be reclaimed included */
};

/* At least 1. */
uint32_t machine_cpus(const char *root);
struct machine_memory machine_memory(const char *root);
/* Narrows the calling thread's affinity to the CPUs near a PCI device, and says how many those are.
 * If it may use none of them, this changes nothing and gives 0. */
uint32_t machine_move_near(const char *root, const char *pci_address);

/* One layer's routes, as the GPU keeps them. This needs no CUDA.
 *
 * Pick p of row r has the index r * picks + p. The experts work on grouped rows: a row for each
 * pick, sorted by expert. The order within an expert varies by run, and changes no result. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define NO_EXPERT UINT32_MAX

/* Consecutive grouped rows that one expert multiplies. */
struct row_tile {
    uint32_t expert;
    uint32_t first_row;
    uint32_t rows;
} __attribute__((aligned(16)));

struct route_counts {
    uint32_t tiles;
    uint32_t arrivals;     /* of the router's thread blocks; 0 between kernels */
    uint32_t experts_read; /* over all layers and steps, modulo 2^32 */
};

struct routes {
    struct route_counts *counts;
    struct row_tile *tiles;
    float *logits;     /* [row][expert] */
    uint32_t *experts; /* of each pick; NO_EXPERT in a padding row */
    float *weights;    /* of each pick */
    uint32_t *places;  /* each pick's grouped row */
    uint32_t *sources; /* each grouped row's row */
};

struct program;

/* Lays out routes that hold any layer of the program, at up to `rows` rows. Returns their size,
 * which is 0 for a program with no experts. `memory` may be NULL. */
size_t routes_place(struct routes *routes, char *memory, const struct program *program,
                    uint32_t rows);

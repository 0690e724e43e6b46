/* One engine's use of a GPU: a stream of its own, and all the memory that it has allocated. The
 * host program may use CUDA too. So every CUDA call lies between context_enter and context_leave,
 * which restores the thread's state, and nothing touches the default stream. */
#pragma once

#include <cuda.h>

#include "kernels/cuda/stream.h"
#include "runtime/arena.h"
#include "runtime/error.h"

enum memory_kind {
    MEMORY_GPU,
    MEMORY_PINNED,
};

struct context {
    struct stream stream;
    struct arena arena; /* host memory that lasts as long as the context */
    struct allocation *allocations;
    uint64_t used_bytes; /* on the GPU */
    CUcontext primary;
    CUdevice device;
    enum cudaStreamCaptureMode capture_mode; /* the caller's mode, which context_leave restores */
};

/* On failure as on success, context_close must follow. */
bool context_open(struct context *context, int ordinal, struct error *error);
/* Frees everything but the arena. */
void context_close(struct context *context);
void context_enter(struct context *context);
void context_leave(struct context *context);

/* CUDA forbids synchronising a GPU while any thread captures a graph on it, and may crash if that
 * happens. So every engine in the process holds the GPU's capture lock to do either. */
void context_capture_lock(const struct context *context);
void context_capture_unlock(const struct context *context);

/* The memory is not zeroed, and is freed with the context. An error says how much `purpose` needed,
 * and gives the remedy. */
void *context_allocate(struct context *context, enum memory_kind kind, uint64_t bytes,
                       const char *purpose, const char *remedy, struct error *error);
/* Frees an allocation before the context ends. */
void context_free(struct context *context, void *memory);

/* Returns whether the status is success. In an error, `doing` completes "the GPU failed while". */
bool cuda_check(cudaError_t status, const char *doing, struct error *error);
/* Waits for the stream, and checks that every launch on it succeeded. */
bool context_synchronize(struct context *context, const char *doing, struct error *error);

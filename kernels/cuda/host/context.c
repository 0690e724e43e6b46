/* Holds a GPU's primary context, and turns CUDA's statuses into errors. */
#include "kernels/cuda/host/context.h"

#include <pthread.h>

#include "runtime/byte_size.h"
#include "runtime/integer.h"

enum {
    GPU_PAGE_BYTES = 2 << 20, /* the driver gives large allocations whole pages */
    CAPTURE_LOCKS = 64,
};

static pthread_mutex_t capture_locks[CAPTURE_LOCKS] = {
    [0 ... CAPTURE_LOCKS - 1] = PTHREAD_MUTEX_INITIALIZER,
};

struct allocation {
    struct allocation *previous;
    void *pointer;
    uint64_t gpu_bytes;
    enum memory_kind kind;
};

bool cuda_check(cudaError_t status, const char *doing, struct error *error)
{
    if (status == cudaSuccess)
        return true;
    if (status == cudaErrorMemoryAllocation)
        return error_set(error, TROUPE_NO_MEMORY,
                         "the GPU ran out of memory while %s. Lower --memory-fraction, or end "
                         "other programs that use it",
                         doing);
    return error_set(error, TROUPE_DEVICE, "the GPU failed while %s: %s (%s)", doing,
                     cudaGetErrorString(status), cudaGetErrorName(status));
}

bool context_synchronize(struct context *context, const char *doing, struct error *error)
{
    return cuda_check(cudaGetLastError(), doing, error) &&
           cuda_check(cudaStreamSynchronize(context->stream.handle), doing, error);
}

void context_enter(struct context *context)
{
    cuCtxPushCurrent(context->primary);
    /* Otherwise our calls would break a capture that another of the host's threads is making. */
    context->capture_mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&context->capture_mode);
    /* The runtime is linked statically, so this forgets our old errors and not the host's. */
    cudaGetLastError();
}

void context_leave(struct context *context)
{
    CUcontext popped;
    cudaThreadExchangeStreamCaptureMode(&context->capture_mode);
    cuCtxPopCurrent(&popped);
}

void context_capture_lock(const struct context *context)
{
    pthread_mutex_lock(&capture_locks[context->device % CAPTURE_LOCKS]);
}

void context_capture_unlock(const struct context *context)
{
    pthread_mutex_unlock(&capture_locks[context->device % CAPTURE_LOCKS]);
}

bool context_open(struct context *context, int ordinal, struct error *error)
{
    CUresult status = cuDeviceGet(&context->device, ordinal);
    if (status == CUDA_SUCCESS)
        status = cuDevicePrimaryCtxRetain(&context->primary, context->device);
    if (status != CUDA_SUCCESS) {
        const char *cause = "unknown error";
        cuGetErrorString(status, &cause);
        context->primary = NULL;
        return error_set(error,
                         status == CUDA_ERROR_OUT_OF_MEMORY ? TROUPE_NO_MEMORY : TROUPE_DEVICE,
                         "GPU %d cannot be used: %s. See whether nvidia-smi shows another program "
                         "on it, or use --devices cpu",
                         ordinal, cause);
    }
    context_enter(context);
    cudaError_t created = cudaStreamCreateWithFlags(&context->stream.handle, cudaStreamNonBlocking);
    context_leave(context);
    return cuda_check(created, "creating a stream", error);
}

void context_close(struct context *context)
{
    if (!context->primary)
        return;
    context_enter(context);
    while (context->allocations)
        context_free(context, context->allocations->pointer);
    if (context->stream.handle)
        cudaStreamDestroy(context->stream.handle);
    context_leave(context);
    cuDevicePrimaryCtxRelease(context->device);
}

static void shortage_explain(enum memory_kind kind, uint64_t bytes, const char *purpose,
                             const char *remedy, struct error *error)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    cudaMemGetInfo(&free_bytes, &total_bytes);
    if (kind == MEMORY_PINNED)
        error_format(error, TROUPE_NO_MEMORY, NULL, "out of pinned host memory: %s needs %s. %s",
                     purpose, byte_size(bytes).text, remedy);
    else
        error_format(error, TROUPE_NO_MEMORY, NULL,
                     "out of GPU memory: %s needs %s more, and %s of %s is free. %s", purpose,
                     byte_size(bytes).text, byte_size(free_bytes).text, byte_size(total_bytes).text,
                     remedy);
}

void *context_allocate(struct context *context, enum memory_kind kind, uint64_t bytes,
                       const char *purpose, const char *remedy, struct error *error)
{
    struct allocation *allocation = arena_new(&context->arena, 1, sizeof *allocation);
    if (!allocation) {
        (void)error_no_memory(error);
        return NULL;
    }
    bytes = MAX(bytes, 1);
    cudaError_t status = kind == MEMORY_GPU ? cudaMalloc(&allocation->pointer, bytes)
                                            : cudaMallocHost(&allocation->pointer, bytes);
    if (!cuda_check(status, "allocating memory", error)) {
        if (status == cudaErrorMemoryAllocation)
            shortage_explain(kind, bytes, purpose, remedy, error);
        return NULL;
    }
    if (kind == MEMORY_GPU)
        allocation->gpu_bytes =
            bytes > GPU_PAGE_BYTES / 2 ? round_up(bytes, GPU_PAGE_BYTES) : bytes;
    allocation->kind = kind;
    allocation->previous = context->allocations;
    context->allocations = allocation;
    context->used_bytes += allocation->gpu_bytes;
    return allocation->pointer;
}

void context_free(struct context *context, void *memory)
{
    struct allocation **link = &context->allocations;
    while ((*link)->pointer != memory)
        link = &(*link)->previous;
    const struct allocation *allocation = *link;
    if (allocation->kind == MEMORY_GPU)
        cudaFree(memory);
    else
        cudaFreeHost(memory);
    context->used_bytes -= allocation->gpu_bytes;
    *link = allocation->previous;
}

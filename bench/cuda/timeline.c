/* Records when each kernel and copy of a program ran, graphs included, for timeline.py to sum up.
 *
 *   CUDA_INJECTION64_PATH=build/libtimeline.so TIMELINE=out.tsv troupe bench ...
 *
 * Each line is the start and end in nanoseconds, the blocks of the grid, and the name. */
#include <cupti.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BUFFER_BYTES = 64 << 20,
};

static FILE *output;

static void buffer_give(uint8_t **buffer, size_t *size, size_t *max_records)
{
    *buffer = malloc(BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *max_records = 0;
}

static void record_write(const CUpti_Activity *record)
{
    static const char line[] = "%" PRIu64 "\t%" PRIu64 "\t%d\t%s\n";
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
        const CUpti_ActivityKernel9 *kernel = (const CUpti_ActivityKernel9 *)record;
        fprintf(output, line, kernel->start, kernel->end,
                kernel->gridX * kernel->gridY * kernel->gridZ, kernel->name);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
        const CUpti_ActivityMemcpy5 *copy = (const CUpti_ActivityMemcpy5 *)record;
        fprintf(output, line, copy->start, copy->end, 0, "copy");
    }
}

static void buffer_take(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                        size_t filled)
{
    (void)context;
    (void)stream;
    (void)size;
    CUpti_Activity *record = NULL;
    while (cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS)
        record_write(record);
    free(buffer);
}

static void timeline_close(void)
{
    cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    fclose(output);
}

/* The driver calls this as it starts. */
__attribute__((visibility("default"))) int InitializeInjection(void);

int InitializeInjection(void)
{
    const char *path = getenv("TIMELINE");
    output = fopen(path ? path : "timeline.tsv", "w");
    if (!output || cuptiActivityRegisterCallbacks(buffer_give, buffer_take) != CUPTI_SUCCESS ||
        cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) != CUPTI_SUCCESS ||
        cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY) != CUPTI_SUCCESS) {
        fprintf(stderr, "timeline: cannot open the output, or CUPTI did not start\n");
        return 0;
    }
    atexit(timeline_close);
    return 1;
}

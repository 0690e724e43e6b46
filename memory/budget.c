/* The arithmetic of the memory budget, and what to say when it does not add up. */
#include "memory/budget.h"

#include "runtime/byte_size.h"
#include "runtime/integer.h"

#define DEFAULT_FRACTION 0.9
#define HOST_DEFAULT_POOL_BYTES (UINT64_C(4) << 30)
#define POOL_MAX_BLOCKS (UINT64_C(1) << 24)

static uint64_t available_bytes(const struct budget *budget, double fraction)
{
    uint64_t share = (uint64_t)((double)budget->total_bytes * fraction);
    return MIN(budget->free_bytes, share - MIN(share, budget->used_bytes));
}

static double fraction_of(const struct budget *budget)
{
    return budget->fraction > 0 ? budget->fraction : DEFAULT_FRACTION;
}

static bool fit_check(const struct budget *budget, double fraction, const char *what,
                      uint64_t bytes, const char *remedy, struct error *error)
{
    uint64_t available = available_bytes(budget, fraction);
    if (bytes <= available)
        return true;
    if (bytes <= budget->free_bytes)
        return error_set(error, TROUPE_NO_MEMORY,
                         "%s: out of memory: %s needs %s, and --memory-fraction leaves %s of the "
                         "%s free. Raise --memory-fraction.",
                         budget->device, what, byte_size(bytes).text, byte_size(available).text,
                         byte_size(budget->free_bytes).text);
    return error_set(error, TROUPE_NO_MEMORY, "%s: out of memory: %s needs %s, %s free of %s. %s",
                     budget->device, what, byte_size(bytes).text,
                     byte_size(budget->free_bytes).text, byte_size(budget->total_bytes).text,
                     remedy);
}

bool budget_check_weights(const struct budget *budget, uint64_t weight_bytes,
                          uint64_t rounded_bytes, struct error *error)
{
    double fraction = fraction_of(budget);
    if (fit_check(budget, fraction, "the model", weight_bytes,
                  "Use a smaller model or a device with more memory.", error))
        return true;
    if (rounded_bytes > available_bytes(budget, fraction))
        return false;
    struct error shortage = *error;
    return error_set(error, shortage.status, "%s Or give --quantize fp8, with which it needs %s.",
                     shortage.message, byte_size(rounded_bytes).text);
}

static uint64_t default_blocks(const struct budget *budget, const struct pool_request *request)
{
    uint64_t blocks = available_bytes(budget, fraction_of(budget)) / request->block_bytes;
    if (budget->fraction > 0)
        return blocks;
    /* The prefix cache fills whatever it is given, so unless told, take no more than is useful. */
    if (budget->is_cpu)
        blocks = MIN(blocks / 2,
                     MAX(HOST_DEFAULT_POOL_BYTES / request->block_bytes, request->context_blocks));
    return MIN(blocks, (uint64_t)request->context_blocks * request->max_batch);
}

bool budget_size_pool(const struct budget *budget, const struct pool_request *request,
                      uint32_t *blocks, struct error *error)
{
    if (request->blocks == 0) {
        uint64_t fitting = default_blocks(budget, request);
        *blocks = (uint32_t)MIN(MAX(fitting, 1), POOL_MAX_BLOCKS);
        return fit_check(budget, fraction_of(budget), "even one KV block", request->block_bytes,
                         "Lower --step-tokens or --max-batch, or use a smaller model.", error);
    }
    uint64_t bytes;
    if (__builtin_mul_overflow(request->blocks, request->block_bytes, &bytes))
        bytes = UINT64_MAX;
    /* Neither the default fraction nor the default caps limit a size that the user asked for. */
    if (!fit_check(budget, budget->fraction > 0 ? budget->fraction : 1, "the KV pool", bytes,
                   "Lower --kv-memory or --kv-blocks.", error))
        return false;
    if (request->blocks > POOL_MAX_BLOCKS)
        return error_invalid(error, "kv_blocks",
                             "the KV pool is limited to %u blocks. Raise --block-size.",
                             (unsigned)POOL_MAX_BLOCKS);
    *blocks = (uint32_t)request->blocks;
    return true;
}

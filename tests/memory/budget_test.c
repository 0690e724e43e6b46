/* How the KV pool is sized, and what is said when something does not fit. */
#include <criterion/criterion.h>
#include <string.h>

#include "memory/budget.h"

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

TestSuite(budget, .timeout = 60);

static const struct budget loaded = {"GPU 0", .total_bytes = 80 * GIB, .free_bytes = 50 * GIB,
                                     .used_bytes = 30 * GIB};
static const struct pool_request large = {MIB, .context_blocks = 2048, .max_batch = 256};

static uint32_t blocks_for(struct budget budget, struct pool_request request)
{
    uint32_t blocks;
    struct error error;
    cr_assert(budget_size_pool(&budget, &request, &blocks, &error), "%s", error.message);
    return blocks;
}

Test(budget, the_pool_gets_what_is_left_of_the_engines_share)
{
    struct budget budget = loaded;
    cr_assert_eq(blocks_for(budget, large), (72 - 30) * 1024);
    budget.fraction = 0.5;
    cr_assert_eq(blocks_for(budget, large), (40 - 30) * 1024);
    budget.free_bytes = 3 * GIB; /* someone else has the rest */
    cr_assert_eq(blocks_for(budget, large), 3 * 1024);
}

Test(budget, by_default_it_takes_no_more_than_is_useful)
{
    cr_assert_eq(
        blocks_for(loaded, (struct pool_request){MIB, .context_blocks = 32, .max_batch = 8}), 256);
    struct budget host = loaded;
    host.is_cpu = true;
    cr_assert_eq(blocks_for(host, large), 4 * 1024);
}

Test(budget, what_does_not_fit_is_told_with_figures_and_a_way_out)
{
    struct error error;
    cr_assert_not(budget_check_weights(&loaded, 60 * GIB, 60 * GIB, &error));
    cr_assert_eq(error.status, TROUPE_NO_MEMORY);
    cr_assert(
        strstr(error.message, "GPU 0: out of memory: the model needs 60.0 GiB, 50.0 GiB free"));
    cr_assert_not(budget_check_weights(&loaded, 45 * GIB, 45 * GIB, &error));
    cr_assert(strstr(error.message, "Raise --memory-fraction"));

    uint32_t blocks;
    struct pool_request request = {MIB, .blocks = UINT64_MAX / 2};
    cr_assert_not(budget_size_pool(&loaded, &request, &blocks, &error));
    cr_assert(strstr(error.message, "--kv-memory"));
}

Test(budget, rounding_to_fp8_is_suggested_only_if_the_weights_would_then_fit)
{
    struct error error;
    cr_assert_not(budget_check_weights(&loaded, 60 * GIB, 31 * GIB, &error));
    cr_assert_eq(error.status, TROUPE_NO_MEMORY);
    cr_assert(strstr(error.message, "needs 60.0 GiB"));
    cr_assert(strstr(error.message, "--quantize fp8, with which it needs 31.0 GiB"));
    cr_assert_not(budget_check_weights(&loaded, 90 * GIB, 46 * GIB, &error));
    cr_assert_not(strstr(error.message, "--quantize"));
}

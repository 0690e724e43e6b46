/* troupe_ceilings_measure, and the figures of troupe_info that go with it. */
#include <math.h>

#include "tests/actors/fixture.h"

ENGINE_SUITE(ceilings);

Test(ceilings, they_can_be_measured_while_a_request_runs)
{
    OPEN(.threads = 1);
    submit(REQUEST(.prompt = "a", .max_tokens = 1000, .ignore_eos = true));
    troupe_ceilings ceilings = {.size = sizeof ceilings};
    troupe_error *error;
    cr_assert_eq(troupe_ceilings_measure(fixture.engine, &ceilings, &error), TROUPE_OK);
    cr_assert_null(error);
    cr_assert(isfinite(ceilings.read_bytes_per_s) && ceilings.read_bytes_per_s > 0);
    cr_assert(isfinite(ceilings.flops_per_s) && ceilings.flops_per_s > 0);
    cr_assert_eq(next_ending().output_tokens, 1000);
    fixture_close();
}

Test(ceilings, a_cpu_has_no_rate_of_its_own_for_fp8)
{
    OPEN(.threads = 1, .quantize = "fp8");
    troupe_ceilings ceilings = {.size = sizeof ceilings, .fp8_flops_per_s = -1};
    cr_assert_eq(troupe_ceilings_measure(fixture.engine, &ceilings, NULL), TROUPE_OK);
    cr_assert_eq(ceilings.fp8_flops_per_s, 0);
    fixture_close();
}

Test(ceilings, a_shorter_struct_is_refused_and_not_written)
{
    OPEN(.threads = 1);
    troupe_ceilings ceilings = {offsetof(troupe_ceilings, cache_bytes), .cache_bytes = 7};
    troupe_error *error;
    troupe_ceilings_measure(fixture.engine, &ceilings, &error);
    error_expect(error, TROUPE_UNSUPPORTED, NULL, "Rebuild");
    cr_assert(ceilings.flops_per_s == 0 && ceilings.cache_bytes == 7);
    fixture_close();
}

Test(ceilings, a_missing_argument_or_size_is_refused)
{
    OPEN(.threads = 1);
    troupe_ceilings ceilings = {0};
    troupe_error *error;
    troupe_ceilings_measure(fixture.engine, &ceilings, &error);
    error_expect(error, TROUPE_INVALID, "size", "sizeof(troupe_ceilings)");
    cr_assert_eq(troupe_ceilings_measure(fixture.engine, NULL, NULL), TROUPE_INVALID);
    ceilings.size = sizeof ceilings;
    cr_assert_eq(troupe_ceilings_measure(NULL, &ceilings, NULL), TROUPE_INVALID);
    fixture_close();
}

Test(ceilings, a_lack_of_memory_is_reported_and_the_engine_serves_on)
{
    OPEN(.threads = 1);
    fixture.allocator.fail_at = fixture.allocator.requests + 1;
    troupe_ceilings ceilings = {.size = sizeof ceilings};
    troupe_error *error;
    troupe_ceilings_measure(fixture.engine, &ceilings, &error);
    error_expect(error, TROUPE_NO_MEMORY, NULL, "measuring the ceilings of CPU");
    generate(REQUEST(.prompt = "a", .max_tokens = 1));
    fixture_close();
}

Test(ceilings, the_device_bytes_cover_the_weights_and_the_pool)
{
    OPEN(.kv_blocks = 4096);
    const troupe_info *info = troupe_engine_info(fixture.engine);
    uint64_t pool_bytes = info->kv_token_bytes * info->block_size * info->kv_blocks;
    cr_assert_geq(info->device_bytes, info->weight_bytes + pool_bytes);
    fixture_close();
}

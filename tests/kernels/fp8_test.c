/* kernels/fp8.h is E4M3, and each of the CPU's kernel sets agrees with it. */
#include "kernels/fp8.h"

#include <criterion/criterion.h>
#include <float.h>

#include "kernels/cpu/simd/simd.h"
#include "kernels/draw.h"
#include "runtime/integer.h"
#include "tests/kernels/format.h"

enum {
    LARGEST_CODE = 0x7E,
    SIGN = 0x80,
};

TestSuite(fp8, .timeout = 60);

Test(fp8, every_code_has_its_value_and_comes_back_from_it)
{
    for (int code = 0; code < 256; code++) {
        int exponent = code >> 3 & 15;
        double size =
            exponent ? ldexp(1 + code % 8 / 8.0, exponent - 7) : ldexp(code % 8 / 8.0, -6);
        float value = fp8_value(code);
        if (code % SIGN == FP8_NAN) {
            cr_expect(isnan(value) && fp8_round(value) == FP8_NAN, "code %#x", code);
            continue;
        }
        cr_expect(fabsf(value) == size && !signbit(value) == (code < SIGN), "code %#x", code);
        cr_expect_eq(fp8_round(value), code, "code %#x", code);
    }
    cr_expect_eq(fp8_value(LARGEST_CODE), FP8_MAX);
}

static float tie_above(int code)
{
    return (fp8_value(code) + fp8_value(code + 1)) / 2;
}

Test(fp8, ties_go_to_the_even_code_and_the_rest_to_the_nearest)
{
    for (int code = 0; code < 256; code++) {
        if (code % SIGN >= LARGEST_CODE)
            continue;
        float tie = tie_above(code);
        cr_expect_eq(fp8_round(tie), code + code % 2, "at %a", tie);
        cr_expect_eq(fp8_round(nextafterf(tie, 0)), code, "inside %a", tie);
        cr_expect_eq(fp8_round(nextafterf(tie, 2 * tie)), code + 1, "outside %a", tie);
    }
}

Test(fp8, large_values_stop_at_the_largest_code)
{
    static const float values[] = {449, 464, 465, 480, 512, FLT_MAX, INFINITY};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        cr_expect_eq(fp8_round(values[i]), LARGEST_CODE, "%g", values[i]);
        cr_expect_eq(fp8_round(-values[i]), SIGN | LARGEST_CODE, "%g", -values[i]);
    }
}

Test(fp8, a_scale_has_an_inverse_or_shows_a_fault)
{
    static const float largest[] = {0x1p-100F, 1e-20F, 0.3F, 448, FLT_MAX};
    for (size_t i = 0; i < COUNT_OF(largest); i++)
        cr_expect_eq(fp8_round(largest[i] * (1 / fp8_scale(largest[i]))), LARGEST_CODE);
    cr_expect(isfinite(1 / fp8_scale(0)) && isfinite(1 / fp8_scale(FLT_TRUE_MIN)));
    cr_expect(isnan(fp8_scale(INFINITY)) && isnan(fp8_scale(NAN)));
}

/* Every value and tie, and the floats beside each tie. The count is odd. */
static uint32_t hard_values_list(float *values, float factor)
{
    uint32_t count = 0;
    values[count++] = FP8_MAX * factor;
    for (int code = 0; code < 256; code++) {
        if (code % SIGN >= LARGEST_CODE)
            continue;
        float tie = tie_above(code) * factor;
        values[count++] = fp8_value(code) * factor;
        values[count++] = nextafterf(tie, 0);
        values[count++] = tie;
        values[count++] = nextafterf(tie, 2 * tie);
    }
    return count;
}

static void simd_check(const struct simd *simd, float factor)
{
    float values[4 * 256];
    float decoded[COUNT_OF(values)];
    uint8_t codes[COUNT_OF(values) + FP8_OVERREAD_BYTES] = {0};
    uint32_t count = hard_values_list(values, factor);
    float scale = simd->encode_fp8(codes, values, count);
    cr_assert_eq(scale, fp8_scale(values[0]), "%s", simd->title);
    simd->decode_fp8(decoded, codes, scale, count);
    for (uint32_t i = 0; i < count; i++) {
        if (codes[i] != fp8_round(values[i] * (1 / scale)) ||
            decoded[i] != fp8_value(codes[i]) * scale)
            cr_assert_fail("%s: %a gave code %#x, and then %a", simd->title, values[i], codes[i],
                           decoded[i]);
    }
    for (uint32_t i = 0; i < count; i += 63) {
        float kept = values[i];
        values[i] = i % 2 ? NAN : -INFINITY;
        cr_expect(isnan(simd->encode_fp8(codes, values, count)), "%s, at %u", simd->title, i);
        values[i] = kept;
    }
}

/* Some fit holds each of these rows exactly, and a different one each time. */
static void exact_fits_check(const struct simd *simd)
{
    float values[LARGEST_CODE + 1];
    uint8_t codes[COUNT_OF(values)];
    for (uint32_t count = COUNT_OF(values); count > COUNT_OF(values) - FP8_FITS; count--) {
        for (uint32_t code = 0; code < count; code++)
            values[code] = fp8_value(code) / 4;
        cr_expect_eq(simd->encode_fp8_fitted(codes, values, count), 0.25F, "%s", simd->title);
        for (uint32_t code = 0; code < count; code++)
            cr_assert_eq(codes[code], code, "%s, of %u", simd->title, count);
    }
}

static void drawn_fits_check(const struct simd *simd)
{
    static float values[20001];
    static uint8_t codes[COUNT_OF(values)];
    for (uint32_t count = COUNT_OF(values); count > 0; count = count * 2 / 3) {
        for (uint32_t i = 0; i < count; i++)
            values[i] = draw_signed(count, i);
        cr_expect_eq(simd->encode_fp8_fitted(codes, values, count),
                     format_fp8_row_scale(values, count), "%s, of %u", simd->title, count);
        values[count / 2] = count % 2 ? NAN : INFINITY;
        cr_expect(isnan(simd->encode_fp8_fitted(codes, values, count)), "%s", simd->title);
    }
}

Test(fp8, every_kernel_set_gives_the_same_codes_and_values)
{
    static const char *const names[] = {"portable", "avx2", "avx512", "avx512bf16"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct error error;
        const struct simd *simd = simd_find(&(struct device_config){.kernels = names[i]}, &error);
        cr_assert(simd || (i > 0 && error.status == TROUPE_UNSUPPORTED));
        if (simd) {
            simd_check(simd, 1);
            simd_check(simd, 0.0137F);
            exact_fits_check(simd);
            drawn_fits_check(simd);
        }
    }
}

/* What is decided for GPUs that the tests never run on. */
#include <criterion/criterion.h>
#include <string.h>

#include "kernels/cuda/host/capability.h"

TestSuite(capability, .timeout = 60);

Test(capability, auto_gives_up_bfloat16_only_where_the_gpu_lacks_it)
{
    struct device_config config = {.dtype = DTYPE_BFLOAT16, .dtype_is_auto = true};
    cr_expect_eq(capability_dtype(70, &config), DTYPE_FLOAT16);
    cr_expect_eq(capability_dtype(75, &config), DTYPE_FLOAT16);
    cr_expect_eq(capability_dtype(80, &config), DTYPE_BFLOAT16);
    config.dtype_is_auto = false;
    cr_expect_eq(capability_dtype(70, &config), DTYPE_BFLOAT16);
    config = (struct device_config){.dtype = DTYPE_FLOAT32, .dtype_is_auto = true};
    cr_expect_eq(capability_dtype(70, &config), DTYPE_FLOAT32);
}

static void words_expect(int capability, int toolkit, const char *words)
{
    struct error error;
    capability_explain(capability, toolkit, &error);
    cr_expect(strstr(error.message, words), "%s", error.message);
}

Test(capability, a_gpu_without_code_gets_a_remedy)
{
    words_expect(
        70, 13,
        "7.0, which CUDA 13 dropped, and Troupe was built with CUDA 13. Build with CUDA 12");
    words_expect(70, 12, "-DCMAKE_CUDA_ARCHITECTURES=70");
    words_expect(86, 13, "-DCMAKE_CUDA_ARCHITECTURES=86");
    words_expect(61, 12, "6.1, and Troupe needs 7.0");
}

/* The configs of published models are accepted at the right size, or refused for a named cause. */
#include "runtime/integer.h"
#include "tests/model/fixture.h"

TestSuite(real_config, .timeout = 120, .fini = fixture_reset);

#define OLDER "configs/"
#define NEWER "families/configs/"

static void real_config_copy(const char *name)
{
    struct path data;
    if (!folder_of_test_data(&data, "."))
        cr_skip_test("TROUPE_TEST_DATA is not set");
    struct file_contents text;
    struct error error;
    cr_assert(file_contents_read(&text, data.text, name, &error), "%s", error.message);
    fixture_reset();
    folder = folder_create();
    folder_write(&folder, "config.json", text.bytes, text.size);
    file_contents_free(&text);
}

/* The counts are those of the text model in transformers. */
Test(real_config, each_implies_its_number_of_parameters)
{
    static const struct {
        const char *name;
        uint64_t parameters;
        enum dtype dtype;
    } reals[] = {
        {OLDER "llama-2-7b-chat.json", 6738415616, DTYPE_FLOAT16},
        {OLDER "llama-2-13b-chat.json", 13015864320, DTYPE_FLOAT16},
        {OLDER "llama-3.1-8b.json", 8030261248, DTYPE_BFLOAT16},
        {OLDER "llama-3.2-1b.json", 1235814400, DTYPE_BFLOAT16},
        {OLDER "mistral-7b-instruct-v0.3.json", 7248023552, DTYPE_BFLOAT16},
        {OLDER "mistral-7b-v0.1.json", 7241732096, DTYPE_BFLOAT16},
        {OLDER "qwen3-0.6b.json", 596049920, DTYPE_BFLOAT16},
        {OLDER "qwen3-8b.json", 8190735360, DTYPE_BFLOAT16},
        {OLDER "qwen2.5-0.5b.json", 494032768, DTYPE_BFLOAT16},
        {OLDER "qwen2.5-7b.json", 7615616512, DTYPE_BFLOAT16},
        {OLDER "smollm2-135m-finetune.json", 134515008, DTYPE_FLOAT32},
        {OLDER "mixtral-8x7b.json", 46702792704, DTYPE_BFLOAT16},
        {OLDER "qwen3-30b-a3b.json", 30532122624, DTYPE_BFLOAT16},
        {OLDER "fp8-qwen3-30b-a3b.json", 30532122624, DTYPE_BFLOAT16},
        {NEWER "gemma-3.json", 27009346304, DTYPE_BFLOAT16},
        {NEWER "gemma-3-text.json", 999885952, DTYPE_BFLOAT16},
        {NEWER "gemma-4-26b-a4b.json", 25233141790, DTYPE_BFLOAT16},
        {NEWER "glm-4.5.json", 352797829024, DTYPE_BFLOAT16},
        {NEWER "gpt-oss-20b.json", 20914757184, DTYPE_BFLOAT16},
        {NEWER "gpt-oss-120b.json", 116829156672, DTYPE_BFLOAT16},
        {NEWER "granite-3.1-1b-a400m.json", 1334628352, DTYPE_BFLOAT16},
        {NEWER "phi-3.json", 3821079552, DTYPE_BFLOAT16},
        {NEWER "qwen3-235b-a22b.json", 235093634560, DTYPE_BFLOAT16},
        {NEWER "smollm3-3b.json", 3075098624, DTYPE_BFLOAT16},
    };
    for (size_t i = 0; i < COUNT_OF(reals); i++) {
        real_config_copy(reals[i].name);
        cr_expect_eq(expect_opened(true)->dtype, reals[i].dtype, "%s", reals[i].name);
        struct device_info device = {.dtype = DTYPE_FLOAT16};
        cr_expect_eq(model_size(model, &device).parameters, reals[i].parameters, "%s",
                     reals[i].name);
    }
}

Test(real_config, another_quantization_or_family_is_refused_by_name)
{
    real_config_copy(OLDER "gptq-genz-70b.json");
    expect_refused(true, TROUPE_UNSUPPORTED, "quantization_config*3 bits");
    real_config_copy(NEWER "deepseek-v3.json");
    expect_refused(true, TROUPE_UNSUPPORTED, "DeepseekV3ForCausalLM");
    real_config_copy(NEWER "nvfp4-gemma-4-31b.json");
    expect_refused(true, TROUPE_UNSUPPORTED, "quantization_config*modelopt");
    fixture_unset("quantization_config");
    cr_assert_eq(expect_opened(true)->shape.layers, 60);
}

/* The table of vLLM's flags. vllm_values.c translates the values that differ from Troupe's. */
#include "cli/settings/vllm_flags.h"

#include <string.h>

#include "cli/base/alloc.h"
#include "cli/base/console.h"
#include "cli/settings/vllm_values.h"

#define NO_EFFECT(why) .idle_values = "*", .reason = (why)
#define ONLY(values, why) .idle_values = (values), .reason = (why)
#define REFUSED(why) .reason = (why)

#define LEARNS_FORMATS "Troupe learns the formats of calls and reasoning from the chat template"
#define SCHEDULES_ALIKE "Troupe always chunks prefills, overlaps steps and honours priorities"
#define OWN_KERNELS "Troupe has its own kernels, and its graphs take no time to compile"
#define OWN_RANKS "Troupe starts its own ranks, and splits every expert among them"
#define TEXT_ONLY "Troupe loads only the text model"
#define OWN_LOG "the log never holds a prompt, and --log-level sets its detail"
#define NO_ADAPTERS "Troupe loads no adapters. Merge the adapter into the model"

static const struct vllm_flag vllm_flags[] = {
    /* ---- The model ---- */
    {"--served-model-name", VLLM_VALUES, .ours = "name"},
    {"--revision", VLLM_VALUE, .ours = "model", vllm_read_revision},
    {"--download-dir", VLLM_VALUE, .ours = "model", vllm_read_download_folder},
    {"--hf-token", VLLM_VALUE, .ours = "model", vllm_read_token},
    {"--hf-overrides", VLLM_VALUE, .ours = "model-config"},
    {"--rope-scaling", VLLM_VALUE, .ours = "model-config", vllm_read_rope_scaling},
    {"--rope-theta", VLLM_VALUE, .ours = "model-config", vllm_read_rope_theta},
    {"--default-chat-template-kwargs", VLLM_VALUE, .ours = "template-vars"},
    {"--generation-config", VLLM_VALUE, .ours = "temperature", vllm_read_generation_config},
    {"--override-generation-config", VLLM_VALUE, .ours = "temperature", vllm_read_sampling},
    {"--load-format", VLLM_VALUE, .ours = "random-weights", vllm_read_load_format,
     ONLY("auto safetensors fastsafetensors runai_streamer mistral",
          "Troupe reads the model's safetensors files")},
    {"--quantization", VLLM_VALUE, .ours = "quantize",
     ONLY("None awq awq_marlin gptq gptq_marlin compressed-tensors moe_wna16 mxfp4",
          "Troupe reads the format from the checkpoint")},
    {"--trust-remote-code", VLLM_SWITCH, NO_EFFECT("Troupe never runs code from a model's folder")},
    {"--tokenizer-mode --config-format --model-impl --chat-template-content-format", VLLM_VALUE,
     NO_EFFECT("Troupe has one implementation, which reads the files of transformers")},
    {"--task --runner --convert", VLLM_VALUE, ONLY("auto generate none", "Troupe generates text")},
    {"--language-model-only --skip-mm-profiling --disable-mm-preprocessor-cache", VLLM_SWITCH,
     NO_EFFECT(TEXT_ONLY)},
    {"--limit-mm-per-prompt --mm-processor-cache-gb --mm-processor-cache-type "
     "--mm-processor-kwargs --mm-encoder-tp-mode",
     VLLM_VALUE, NO_EFFECT(TEXT_ONLY)},
    {"--tokenizer", VLLM_VALUE, REFUSED("Put the tokenizer's files in the model's folder")},
    {"--enable-lora", VLLM_SWITCH, ONLY("false", NO_ADAPTERS)},
    {"--lora-modules", VLLM_VALUES, REFUSED(NO_ADAPTERS)},

    /* ---- Devices and memory ---- */
    {"--device-ids", VLLM_VALUE, .ours = "devices"},
    {"--tensor-parallel-size -tp", VLLM_VALUE, .ours = "tensor-parallel"},
    {"--data-parallel-size -dp", VLLM_VALUE, .ours = "replicas"},
    {"--pipeline-parallel-size -pp", VLLM_VALUE,
     ONLY("1", "Troupe splits a model only by --tensor-parallel")},
    {"--enable-expert-parallel -ep --disable-custom-all-reduce", VLLM_SWITCH, NO_EFFECT(OWN_RANKS)},
    {"--distributed-executor-backend --max-parallel-loading-workers", VLLM_VALUE,
     NO_EFFECT(OWN_RANKS)},
    {"--gpu-memory-utilization --device-memory-utilization", VLLM_VALUE, .ours = "memory-fraction"},
    {"--kv-cache-memory-bytes", VLLM_VALUE, .ours = "kv-memory", vllm_read_count},
    {"--num-gpu-blocks-override", VLLM_VALUE, .ours = "kv-blocks"},
    {"--swap-space", VLLM_VALUE, .ours = "swap-memory", vllm_read_gibibytes},
    {"--kv-cache-dtype", VLLM_VALUE, .ours = "kv-dtype", vllm_read_kv_dtype,
     ONLY("bfloat16 float16", "a 16-bit KV cache has the format of --dtype")},
    {"--calculate-kv-scales", VLLM_SWITCH, NO_EFFECT("an FP8 KV cache always has its own scales")},
    {"--enable-prefix-caching", VLLM_SWITCH, .ours = "no-prefix-cache", vllm_read_opposite},
    {"--cpu-offload-gb", VLLM_VALUE, ONLY("0", "Troupe keeps all the weights on their device")},

    /* ---- Scheduling and kernels ---- */
    {"--max-model-len", VLLM_VALUE, .ours = "max-context", vllm_read_count,
     ONLY("auto -1", "the default is the longest context that fits")},
    {"--max-num-seqs", VLLM_VALUE, .ours = "max-batch"},
    {"--max-num-batched-tokens", VLLM_VALUE, .ours = "step-tokens", vllm_read_count},
    {"--speculative-config -sc", VLLM_VALUE, .ours = "speculate", vllm_read_speculation},
    {"--enable-chunked-prefill --async-scheduling", VLLM_SWITCH, NO_EFFECT(SCHEDULES_ALIKE)},
    {"--scheduling-policy --num-scheduler-steps --long-prefill-token-threshold --stream-interval",
     VLLM_VALUE, NO_EFFECT(SCHEDULES_ALIKE)},
    {"--enforce-eager --enable-flashinfer-autotune", VLLM_SWITCH, NO_EFFECT(OWN_KERNELS)},
    {"--attention-backend --attention-config --compilation-config -cc --optimization-level "
     "--performance-mode --moe-backend --max-cudagraph-capture-size --max-seq-len-to-capture "
     "--guided-decoding-backend",
     VLLM_VALUE, NO_EFFECT(OWN_KERNELS)},
    {"-O0 -O1 -O2 -O3", VLLM_SWITCH, NO_EFFECT(OWN_KERNELS)},
    {"--cudagraph-capture-sizes", VLLM_VALUES, NO_EFFECT(OWN_KERNELS)},
    {"--seed", VLLM_VALUE, NO_EFFECT("only a request's own seed decides its answer")},
    {"--max-logprobs", VLLM_VALUE, NO_EFFECT("a request may ask for up to 20")},

    /* ---- The server ---- */
    {"--ssl-certfile", VLLM_VALUE, .ours = "tls-cert"},
    {"--ssl-keyfile", VLLM_VALUE, .ours = "tls-key"},
    {"--ssl-ca-certs", VLLM_VALUE, .ours = "tls-client-ca", vllm_read_client_authority},
    {"--ssl-cert-reqs", VLLM_VALUE, .ours = "tls-client-ca", vllm_read_certificate_rule},
    {"--shutdown-timeout", VLLM_VALUE, .ours = "drain-timeout"},
    {"--enable-auto-tool-choice --enable-reasoning", VLLM_SWITCH, NO_EFFECT(LEARNS_FORMATS)},
    {"--tool-call-parser --reasoning-parser", VLLM_VALUE, NO_EFFECT(LEARNS_FORMATS)},
    {"--enable-prompt-tokens-details --enable-request-id-headers --enable-tokenizer-info-endpoint",
     VLLM_SWITCH, NO_EFFECT("that is always on")},
    {"--disable-fastapi-docs", VLLM_SWITCH, NO_EFFECT("Troupe serves no pages of API docs")},
    {"--enable-log-requests --disable-log-requests --disable-log-stats --enable-log-outputs "
     "--disable-uvicorn-access-log",
     VLLM_SWITCH, NO_EFFECT(OWN_LOG)},
    {"--uvicorn-log-level --max-log-len", VLLM_VALUE, NO_EFFECT(OWN_LOG)},
    {0},
};

static bool words_include(const char *words, const char *typed)
{
    for (size_t size; words && *words; words += size + (words[size] == ' ')) {
        size = strcspn(words, " ");
        SCOPED char *word = alloc_format("%.*s", (int)size, words);
        if (strcmp(typed, word) == 0 || flag_name_is(typed, word))
            return true;
    }
    return false;
}

static bool is_negated(const char *typed)
{
    return strncmp(typed, "--no-", 5) == 0 || strncmp(typed, "--no_", 5) == 0;
}

/* vLLM turns a switch off as --no-NAME, and sets one member of a JSON value as --NAME.MEMBER. */
const struct vllm_flag *vllm_flag_find(const char *typed)
{
    SCOPED char *name = is_negated(typed) ? alloc_format("--%s", typed + 5)
                                          : alloc_format("%.*s", (int)strcspn(typed, "."), typed);
    for (const struct vllm_flag *flag = vllm_flags; flag->names; flag++) {
        if (words_include(flag->names, name) && (!is_negated(typed) || flag->arity == VLLM_SWITCH))
            return flag;
    }
    return NULL;
}

enum flag_group vllm_flag_group(const struct vllm_flag *flag)
{
    return flag->ours ? flag_find(flag->ours)->group : GROUP_ENGINE;
}

bool vllm_flag_apply(const struct vllm_flag *flag, struct settings *settings, const char *typed,
                     const char *value, struct failure *failure)
{
    value = is_negated(typed) ? "false" : value;
    bool is_always_idle = words_include(flag->idle_values, "*");
    SCOPED char *given = is_always_idle || flag->arity == VLLM_SWITCH
                             ? alloc_format("%s", typed)
                             : alloc_format("%s %s", typed, value);
    if (is_always_idle || words_include(flag->idle_values, value)) {
        console_log(TROUPE_LOG_WARNING, "%s has no effect: %s", given, flag->reason);
        return true;
    }
    if (!flag->ours)
        return fail_usage(failure, "%s is not supported. %s", given, flag->reason);
    if (strchr(typed, '.'))
        return fail_usage(failure, "%s: give the whole value, as one JSON object", typed);
    const struct flag *ours = flag_find(flag->ours);
    bool ok = flag->read ? flag->read(settings, ours, value, failure)
                         : flag_set(ours, settings, value, failure);
    failure->is_usage = !ok;
    return ok || fail_wrap(failure, "%s", typed);
}

"""compute-sanitizer finds nothing in a load that is shown to launch every kernel of one GPU."""

import functools
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from tests.oracle import checkpoints, quantizers, scores
from tests.oracle.quantizers import Format, Fp8, Gptq

# Racecheck takes seconds for each million weights in each step, so each model is large in one way.
SMALL = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
BIASED = {"attention_bias": True, "mlp_bias": True, "head_dim": 128, "dtype": "float16"}
WINDOW = {"use_sliding_window": True, "sliding_window": 200, "max_window_layers": 0}
AUTO = "--kernels auto"
# A step of 200 rows gives each of these experts about 100, and a step of a few leaves some none.
EXPERTS = {"hidden_size": 128, "intermediate_size": 96, "num_experts_per_tok": 2}
GEMMA_4 = EXPERTS | {
    "model_type": "gemma4_text",
    "dtype": "bfloat16",
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 200,
    "head_dim": 256,
    "global_head_dim": 512,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 30.0,
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 72,
}
GPT_OSS = EXPERTS | {"model_type": "gpt_oss", "head_dim": 64, "num_local_experts": 4}
GLM = EXPERTS | {
    "model_type": "glm4_moe",
    "head_dim": 96,
    "first_k_dense_replace": 0,
    "n_routed_experts": 4,
    "n_group": 2,
    "moe_intermediate_size": 136,
}
QWEN_3 = EXPERTS | {
    "model_type": "qwen3_moe",
    "head_dim": 256,
    "num_experts": 4,
    "moe_intermediate_size": 136,
}
# The router has other code for over 128 experts, and for over 32,768 logits in a step. With four
# picks, a step of 200 rows also has tiles of 16 rows.
MANY_EXPERTS = QWEN_3 | {
    "hidden_size": 64,
    "head_dim": 64,
    "num_experts": 168,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 8,
}
FORMS = {
    "head-128": (BIASED | {"hidden_size": 576}, "--kernels own"),
    "head-64": ({"model_type": "qwen3", "head_dim": 64, "dtype": "bfloat16"} | WINDOW, AUTO),
    "portable": (BIASED | {"vocab_size": 5003}, "--kernels portable --kv-dtype fp8"),
    "fp8": (BIASED, f"{AUTO} --quantize fp8 --kv-dtype fp8"),
    "fp8-blocks": ({"head_dim": 64}, "--kernels own"),
    "fp8-weights": ({"head_dim": 64, "intermediate_size": 600}, "--kernels own"),
    "gptq": ({"head_dim": 64, "intermediate_size": 600}, "--kernels own"),
    "experts": (GEMMA_4, "--kernels own"),
    "experts-many": (MANY_EXPERTS, "--kernels own"),
    "experts-portable": (GEMMA_4, "--kernels portable"),
    "experts-mxfp4": (GPT_OSS, "--kernels own"),
    "experts-fp8-blocks": (GLM, "--kernels own"),
    "experts-gptq": (QWEN_3, "--kernels own --kv-dtype fp8"),
}
PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj")
STORED = {
    "fp8-blocks": Format(
        Fp8((128, 128), "weight_scale_inv"),
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        left=("lm_head", "v_proj"),
    ),
    "fp8-weights": quantizers.weights_only((1, None)),
    "gptq": Format(
        Gptq(128, is_reordered=True),
        {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": True},
        "float16",
    ),
    "experts-mxfp4": Format(
        quantizers.mxfp4, {"quant_method": "mxfp4"}, left=("lm_head", "router", *PROJECTIONS)
    ),
}
STORED["experts-fp8-blocks"] = replace(STORED["fp8-blocks"], left=Format.left)
STORED["experts-gptq"] = STORED["gptq"]
SAMPLING = [
    {"logprobs": 3, "prompt_logprobs": 1},
    {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "seed": 1},
    {"temperature": 1.2, "min_p": 0.05, "repetition_penalty": 1.3, "seed": 2},
    {"temperature": 0.7, "top_p": 0.2, "logit_bias": {"300": 4}, "seed": 3},
]
PROMPT_TOKENS = [12, 458, 30, 44]  # the longest wraps wide attention's pipeline
# All four are admitted, and then outgrow the pool.
POOL = "--block-size 4 --kv-blocks 141 --swap-memory 8M --preempt swap --no-prefix-cache"
# A fifth waits for a slot, and then drafts, with keys enough to split its attention.
REPEATING = {"prompt": [300] * 140, "logit_bias": {"300": 100}, "frequency_penalty": 0.1}


@pytest.fixture(scope="module")
def load(troupe, gpu, tmp_path_factory):
    """load(form, *launcher, uses_cublaslt, **environment) runs the requests."""

    @functools.cache
    def written(form):
        folder, settings = tmp_path_factory.mktemp("sanitizers"), SMALL | FORMS[form][0]
        if form in STORED:
            return quantizers.write(folder, replace(STORED[form], settings=settings))[0]
        checkpoints.write(folder / form, checkpoints.TINY | settings)
        return folder / form

    def run(form, *launcher, uses_cublaslt=True, **environment):
        folder = written(form)
        prompts = checkpoints.random_prompts(folder, PROMPT_TOKENS)
        pairs = zip(prompts, SAMPLING, strict=True)
        requests = [scores.request(prompt, 7) | fields for prompt, fields in pairs]
        requests.append(scores.request([], 7) | REPEATING)
        flags = f"--devices {gpu} {FORMS[form][1]} --max-batch 4 --step-tokens 200 {POOL}"
        if not uses_cublaslt:
            flags = flags.replace(AUTO, "--kernels own")
        done = subprocess.run(
            [*launcher, troupe, "batch", folder, "--speculate", "3", *flags.split()],
            input="".join(json.dumps(request) + "\n" for request in requests),
            capture_output=True,
            text=True,
            env=os.environ | environment,
        )
        assert done.returncode == 0, done.stderr

    return run


def test_the_load_launches_every_kernel(load, timeline):
    for form in FORMS:
        load(form, **timeline.environment(form))
    # The first only serves timing, which so small a model skips. The others serve groups, and
    # under a sanitizer NCCL's ranks would wait for each other.
    assert timeline.unlaunched_kernels() == {"read_kernel", "reduce_kernel", "logit_concat_kernel"}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("tool", ["racecheck", "memcheck", "initcheck", "synccheck"])
def test_the_sanitizer_finds_nothing(load, tmp_path, tool, form):
    sanitizer = shutil.which("compute-sanitizer") or pytest.skip("compute-sanitizer is not on PATH")
    flags = ("--tool", tool, "--print-limit", "3", "--log-file", tmp_path / "report")
    # Racecheck looks at shared memory within one kernel, and would spend most of its time in
    # cuBLASLt's. Our kernels that test cuBLASLt have no shared memory.
    load(form, sanitizer, *flags, uses_cublaslt=tool != "racecheck")
    report = (tmp_path / "report").read_text()
    assert re.search(r"SUMMARY: 0 (errors|hazards)", report), report

"""In 16 bits, at the layer shapes of real models, Troupe is about as exact as transformers, and
its quantized kernels agree with each other.

The CPU runs the first test on shrunken layers, which keeps this file working where there is no GPU.
"""

import json

import numpy as np
import pytest
import torch

from tests.conftest import ROOT
from tests.oracle import checkpoints, scores, shapes

AWQ = {"quant_method": "awq", "bits": 4, "version": "gemm"}
QUANTIZED = {
    "fp8": {"quantization_config": {"quant_method": "fp8"}},
    "awq by 128": {"dtype": "float16", "quantization_config": AWQ | {"group_size": 128}},
    "awq by 32": {"dtype": "bfloat16", "quantization_config": AWQ | {"group_size": 32}},
}
ROW_COUNTS = [5, 13, 30, 60, 100, 150, 250, 380, 500, 1000, 2040]


# Other tests use these too. Any other shape's gigabytes are removed once its test has passed.
SHARED = ["llama-2-13b", "qwen2-7b", "head-size-64", "qwen3-30b-a3b", "gemma-4-26b-a4b"]


def dense_ratios(runs, peers, references):
    ratios = {}
    for name, part, summary in [
        ("mean in prefill", "prompt_logprobs", np.mean),
        ("mean in decode", "output_logprobs", np.mean),
        ("largest", "logprobs", np.max),
    ]:
        ours, theirs = (summary(scores.errors(side, references, part)) for side in (runs, peers))
        ratios[name] = ours / theirs
    return ratios


def expert_ratios(runs, peers, references):
    ratios = {}
    for phase, part in [("prefill", "prompt_logprobs"), ("decode", "output_logprobs")]:
        ours, theirs = (scores.errors(side, references, part) for side in (runs, peers))
        for name, ratio in scores.ratios_with_experts(ours, theirs).items():
            ratios[f"{name} in {phase}"] = ratio
    return ratios


@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_error_is_within_one_and_a_half_times_that_of_transformers(
    batch, shaped_model, tmp_path, figure, devices, shape
):
    if shape in SHARED:
        folder = shaped_model(shape, devices)
    elif devices == "cpu":
        pytest.skip("test_families.py covers this family on the CPU")
    else:
        folder = checkpoints.write(tmp_path, shapes.settings_of(shape, devices), devices)
    longest = 4096 if shape in SHARED else 2100  # transformers may hold every score at once
    lengths = [2, 33, 130] if devices == "cpu" else [2, 33, 255, 257, 1025, longest]
    if devices != "cpu" and scores.has_experts(folder):
        lengths += scores.LENGTHS_FOR_EXPERTS
    prompts = checkpoints.random_prompts(folder, lengths)
    runs = scores.from_troupe(batch, folder, prompts, 64, "--kv-memory", "1G", devices=devices)

    model = scores.transformers_load(folder, "auto", devices)
    assert model.dtype in (torch.float16, torch.bfloat16)
    peers = scores.from_transformers(model, runs)
    references = scores.from_transformers(model.float(), runs)

    ratios = (expert_ratios if scores.has_experts(folder) else dense_ratios)(
        runs, peers, references
    )
    figure(
        f"mean error {scores.errors(runs, references).mean():.1e}; against transformers': "
        + ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
    )
    assert all(ratio <= 1.5 for ratio in ratios.values())


@pytest.mark.parametrize("shape", ["qwen2-7b", "llama-2-13b"])
@pytest.mark.parametrize("format", QUANTIZED)
def test_quantized_matmuls_have_the_same_bits_in_every_form(gpu, batch, tmp_path, shape, format):
    """A matmul's kernel goes by its shape and its rows, and small models reach few of them."""
    config = checkpoints.config_read(ROOT / "bench/shapes" / shape)
    changes = {"num_hidden_layers": 2, "vocab_size": 1000} | QUANTIZED[format]
    (tmp_path / "config.json").write_text(json.dumps(config | changes))
    tokens = np.random.default_rng(0).integers(1000, size=ROW_COUNTS[-1]).tolist()
    requests = [scores.request(tokens[:count], 1) for count in ROW_COUNTS]

    def run(flags):
        flags = f"--random-weights --max-batch 1 --kv-memory 1G {flags}".split()
        return list(map(scores.from_reply, batch(tmp_path, requests, *flags, devices=gpu)))

    assert run("--no-prefix-cache --step-tokens 2048") == run("--step-tokens 8")

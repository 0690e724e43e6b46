"""A request gives the same tokens and logprobs, bit for bit, alone and in a mixed batch of 50."""

import json
import random

import pytest

from tests.oracle import checkpoints, scores, shapes

# Gemma 4 also has layers with a window and layers without, whose heads differ in size.
WITH_EXPERTS = ["qwen3-30b-a3b", "gemma-4-26b-a4b"]
SAMPLING = [
    {},
    {"temperature": 1.0},
    {"prompt_logprobs": 1},
    {"temperature": 0.8, "top_k": 40, "top_p": 0.9},
    {"temperature": 1.2, "min_p": 0.05, "repetition_penalty": 1.3, "logprobs": 3},
]


def mixed_requests(folder, longest):
    draw = random.Random(0)
    lengths = [1, 15, 16, 17, longest] + [draw.randint(2, longest // 4) for _ in range(45)]
    draw.shuffle(lengths)
    return [
        scores.request(prompt, draw.randint(4, 24), seed=index, **SAMPLING[index % len(SAMPLING)])
        for index, prompt in enumerate(checkpoints.random_prompts(folder, lengths))
    ]


def first_experts_always(model):
    """With routers of zeros all experts tie, and the first win. A token that read any other expert
    would fail as not finite."""
    config = model.config
    picks = getattr(config, "top_k_experts", None) or config.num_experts_per_tok
    for name, weight in model.named_parameters():
        if name.endswith(("mlp.gate.weight", "router.proj.weight")):
            weight.zero_()
        elif ".experts." in name:
            weight[picks:] = float("nan")


@pytest.mark.parametrize("shape", ["qwen2-7b", "head-size-64", *WITH_EXPERTS])
def test_a_batch_of_50_changes_no_bit(batch, shaped_model, tmp_path, figure, devices, shape):
    same_bits_check(batch, shaped_model(shape, devices), tmp_path, figure, devices)


@pytest.mark.parametrize("shape", WITH_EXPERTS)
def test_no_bit_changes_when_all_tokens_pick_the_same_experts(
    batch, tmp_path, figure, devices, shape
):
    settings = shapes.settings_of(shape, devices)
    folder = checkpoints.write(tmp_path / "model", settings, devices, first_experts_always)
    same_bits_check(batch, folder, tmp_path, figure, devices)


def same_bits_check(batch, folder, tmp_path, figure, devices):
    requests = mixed_requests(folder, 300 if devices == "cpu" else 2500)

    def run(*flags):
        stats = tmp_path / "stats.json"
        flags += ("--kv-memory", "1G", "--no-prefix-cache", "--stats", stats)
        replies = batch(folder, requests, *flags, devices=devices)
        return [reply["choices"] for reply in replies], json.loads(stats.read_text())["steps"]

    alone, steps_alone = run("--max-batch", 1)
    # A small step cuts prompts into chunks, and mixes those with other requests' decoding.
    together, steps_together = run("--max-batch", 50, "--step-tokens", 500)

    # JSON text tells -0.0 from 0.0, which == does not.
    pairs = enumerate(zip(alone, together, strict=True))
    differing = [index for index, (a, b) in pairs if json.dumps(a) != json.dumps(b)]
    tokens = sum(len(choices[0]["logprobs"]["token_logprobs"]) for choices in together)
    figure(
        f"{len(differing)} of {len(requests)} requests differ, over {tokens} tokens; "
        f"{steps_alone} steps alone, {steps_together} together"
    )
    assert differing == []
    assert tokens == sum(request["max_tokens"] for request in requests)
    assert steps_alone >= tokens > 2 * steps_together


def test_doing_without_cublaslt_changes_no_bit(batch, shaped_model, gpu):
    folder = shaped_model("qwen2-7b", gpu)
    requests = mixed_requests(folder, 2500)

    def run(kernels):
        replies = batch(folder, requests, "--kv-memory", "1G", "--kernels", kernels, devices=gpu)
        return [json.dumps(reply["choices"]) for reply in replies]

    assert run("own") == run("auto")

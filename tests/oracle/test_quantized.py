"""Each quantized format gives the logprobs of transformers on the weights that it stands for, on
any number of ranks, and the same bits however a request is scheduled."""

import json
import random

import pytest
import torch

from tests.oracle import checkpoints, quantized_case, quantizers, scores
from tests.oracle.quantized_case import AWQ, FP8, FP8_CACHE, GPTQ, QUANTIZE, SHARING, SMALL
from tests.oracle.quantizers import Awq, Format, Fp8, Gptq, Int4, OldGptq

SHORT_GROUPS = {"hidden_size": 288, "intermediate_size": 600}

MAIN_FORMATS = {
    "fp8 tensor": Format(Fp8((None, None), scale_shape=()), FP8 | {"activation_scheme": "static"}),
    "fp8 channel": Format(
        Fp8((1, None)),
        {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0},
        left=("lm_head", "layers.0.mlp.gate_proj", "layers.0.mlp.up_proj"),
    ),
    "fp8 block": Format(
        Fp8((128, 128), "weight_scale_inv", scale_dtype=torch.bfloat16),
        FP8 | {"fmt": "e4m3", "weight_block_size": [128, 128]},
        settings=SHORT_GROUPS | {"model_type": "qwen3", "head_dim": 128},
    ),
    "fp8 weights only": quantizers.weights_only((1, None), settings={"mlp_bias": True}),
    "awq": Format(Awq(128), AWQ, "float16", {"model_type": "qwen2"}),
    "gptq reordered": Format(
        Gptq(128, is_reordered=True),
        GPTQ | {"sym": False, "desc_act": True, "lm_head": True},
        "float16",
        SHORT_GROUPS,
        left=(),
    ),
    "quantize": Format(flags=QUANTIZE, settings={"attention_bias": True}),
    "kv-dtype": Format(flags=FP8_CACHE),
}
FORMATS = MAIN_FORMATS | {
    "fp8 head, and values left wide": Format(
        Fp8((1, None), scale_shape=(-1,)), FP8, left=("v_proj",)
    ),
    "fp8 blocks and head, weights only in one group": quantizers.weights_only(
        (64, 96), {"type": "float", "num_bits": 8}, settings=SHORT_GROUPS, left=()
    ),
    "awq in its own file, with up_proj left wide": Format(
        Awq(32),
        {"zero_point": True, "q_group_size": 32, "w_bit": 4, "version": "GEMM"},
        "float16",
        left=("lm_head", "up_proj"),
        file="quant_config.json",
    ),
    "gptq_v2 in one group": Format(
        Gptq(-1, version=2), GPTQ | {"checkpoint_format": "gptq_v2", "group_size": -1}, "float16"
    ),
    "old gptq in its own file": Format(
        OldGptq(64, is_symmetric=True),
        {"bits": 4, "group_size": 64, "damp_percent": 0.01, "desc_act": False, "sym": True},
        "float16",
        {"tie_word_embeddings": True},
        file="quantize_config.json",
    ),
    "int4 by channel, with a head that fills no whole word of zeros": quantizers.packed_integers(
        Int4(-1), settings={"vocab_size": 331}, left=()
    ),
    "int4 symmetric and reordered": quantizers.packed_integers(
        Int4(32, is_symmetric=True, is_reordered=True)
    ),
    "quantize and kv-dtype": Format(flags=QUANTIZE + FP8_CACHE, settings={"head_dim": 128}),
}


@pytest.fixture(scope="module")
def written(shared_folder):
    return lambda name: quantized_case.write(shared_folder, name, FORMATS[name])


@pytest.fixture
def compare(batch, written, figure):
    def run(name, devices, dtype, ranks=1):
        quantized_case.compare(batch, figure, written(name), devices, dtype, ranks)

    return run


@pytest.mark.parametrize("name", FORMATS)
def test_float32_matches_the_dequantized_weights(compare, devices, name):
    compare(name, devices, "float32")


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("name", MAIN_FORMATS)
def test_shards_may_cut_groups_anywhere(compare, devices, name, ranks):
    compare(name, devices, "float32", ranks)


@pytest.mark.parametrize(("name", "ranks"), [("fp8 block", 1), ("quantize and kv-dtype", 2)])
def test_the_cpu_rounds_like_a_gpu_when_given_16_bits(compare, name, ranks):
    compare(name, "cpu", "float16", ranks)


@pytest.mark.parametrize("name", [name for name in FORMATS if FORMATS[name].keeps_inputs])
def test_weights_only_fp8_rounds_no_input_in_16_bits(compare, name):
    compare(name, "cpu", "float16")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_gpu_in_16_bits_is_as_near_as_a_reference_that_rounds_alike(gpu, compare, name, dtype):
    compare(name, gpu, dtype)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("name", MAIN_FORMATS)
def test_shards_on_a_gpu_in_16_bits_are_as_near(gpu, compare, name, ranks):
    compare(name, gpu, FORMATS[name].dtype, ranks)


def test_quantize_changes_nothing_in_an_fp8_checkpoint(batch, written):
    folder = written("fp8 channel").folder
    prompts = checkpoints.random_prompts(folder, [9])
    with_it, without = (scores.from_troupe(batch, folder, prompts, 4, *it) for it in (QUANTIZE, ()))
    assert with_it == without


def test_a_rank_in_its_own_process_rounds_as_the_leader_asks(batch, written, devices):
    case = written("quantize and kv-dtype")
    prompts = checkpoints.random_prompts(case.folder, [9])
    isolated, threaded, without_weights, without_cache = (
        scores.from_troupe(batch, case.folder, prompts, 4, *SMALL, *flags, devices=devices)
        for flags in ((*case.format.flags, "--isolate"), case.format.flags, FP8_CACHE, QUANTIZE)
    )
    assert isolated == threaded
    assert isolated not in (without_weights, without_cache)


def pressing_requests(folder, longest):
    draw = random.Random(0)
    *prompts, common = checkpoints.random_prompts(folder, [longest, *range(1, 12), 21])
    return [
        scores.request(common + it, draw.randint(12, 24), seed=seed, temperature=1.0, logprobs=2)
        for seed, it in enumerate(prompts)
    ]


@pytest.mark.parametrize(
    ("name", "ranks"),
    [*((name, 1) for name in MAIN_FORMATS), ("gptq reordered", 2), ("quantize and kv-dtype", 2)],
)
def test_batching_caching_and_preempting_change_no_bit(
    batch, written, tmp_path, devices, name, ranks
):
    case = written(name)
    requests = pressing_requests(case.folder, 20 if devices == "cpu" else 400)
    stats = tmp_path / "stats.json"

    def run(*flags):
        flags += (*case.format.flags, "--dtype", case.format.dtype, "--stats", stats, *SHARING)
        replies = batch(case.folder, requests, *flags, devices=",".join([devices] * ranks))
        return [json.dumps(reply["choices"]) for reply in replies], json.loads(stats.read_text())

    longest = max(len(request["prompt"]) + request["max_tokens"] for request in requests)
    tight = ("--block-size", 4, "--kv-blocks", longest // 4 + 1, "--swap-memory", "16M")
    alone, _ = run("--kv-memory", "64M", "--max-batch", 1, "--no-prefix-cache")
    for counter, flags in {
        "prefix_hit_tokens": ("--kv-memory", "64M", "--step-tokens", 150 if longest > 99 else 37),
        "recomputed_tokens": (*tight, "--preempt", "recompute"),
        "swapped_blocks": (*tight, "--preempt", "swap"),
    }.items():
        replies, counters = run("--max-batch", len(requests), *flags)
        assert replies == alone, flags
        assert counters[counter] > 0


@pytest.mark.parametrize(
    "name", ["fp8 block", "fp8 weights only", "gptq reordered", "quantize and kv-dtype"]
)
def test_drafts_change_no_bit(batch, written, tmp_path, figure, devices, name):
    """The bias has it mostly say one token, so that drafts are often right and often wrong."""
    case = written(name)
    requests = [
        scores.request(prompt, 60, seed=seed, temperature=2.0, logit_bias={"300": 40, "301": 37})
        for seed, prompt in enumerate(checkpoints.random_prompts(case.folder, [3, 9, 20]))
    ]
    stats = tmp_path / "stats.json"
    flags = (*case.format.flags, "--dtype", case.format.dtype, "--stats", stats, *SMALL)
    flags += ("--max-batch", 1)  # a fuller step on a CPU has few drafts
    plain, drafted = (
        [reply["choices"] for reply in batch(case.folder, requests, *flags, *more, devices=devices)]
        for more in ((), ("--speculate", 4))
    )
    assert json.dumps(drafted) == json.dumps(plain)
    counters = json.loads(stats.read_text())
    accepted, made = counters["draft_tokens_accepted"], counters["draft_tokens"]
    figure(f"{accepted} of {made} drafts accepted")
    assert 0 < accepted < made

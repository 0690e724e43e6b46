"""The limit, worked out from config.json alone. One test holds that to the figures behind the H100
targets, whose shapes are too large to run here; the others hold the program to it."""

import json
import math
import subprocess

import pytest

from bench.program import SHAPES, config_read

KINDS = ("prefill", "decode", "output")
H100 = {"ceiling_bytes_per_s": 3.18e12, "ceiling_flops_per_s": 800e12, "cache_bytes": 50 << 20}
# Stands in for the ceilings. Each measurement takes the next of the factors in SPEEDS.
FIXED_CEILINGS = """
#include <stdlib.h>
#include <troupe.h>
troupe_status troupe_ceilings_measure(const troupe_engine *e, troupe_ceilings *c, troupe_error **r)
{
    static char *next;
    double speed = strtod(next ? next : getenv("SPEEDS"), &next);
    *c = (troupe_ceilings){c->size, 1e12 * speed, 4e12 * speed, atof(getenv("FP8")) * speed,
                           atol(getenv("CACHE"))};
    return TROUPE_OK;
}
"""


def limits(shape, ceilings, input_tokens, output_tokens, requests, batch):
    """In tokens a second, summed token by token and layer by layer. `decode` is a function of a
    token's context."""
    config = config_read(shape)
    layers, hidden = config["num_hidden_layers"], config["hidden_size"]
    q = config["num_attention_heads"] * config["head_dim"]
    kv = config["num_key_value_heads"] * config["head_dim"]
    layer = hidden * (2 * q + 2 * kv + 3 * config["intermediate_size"])
    head = hidden * config["vocab_size"]
    norms = (2 * layers + 1) * hidden
    value_bytes = 4 if config["dtype"] == "float32" else 2
    window = config.get("use_sliding_window", True) and config.get("sliding_window") or math.inf
    bandwidth, rate = ceilings["ceiling_bytes_per_s"], ceilings["ceiling_flops_per_s"]
    product_rate = ceilings.get("ceiling_fp8_flops_per_s") or rate
    uncached = max(
        (layers * layer + head + norms) * value_bytes - (ceilings["cache_bytes"] or 0), 0
    )
    weights_s = uncached / bandwidth
    token_s = 2 * (layers * layer + head) / product_rate

    def attention_s(context):
        read_s = 2 * kv * value_bytes / bandwidth if uncached else 0
        return layers * min(context, window) * max(4 * q / rate, read_s)

    prompt_s = token_s + (input_tokens - 1) * (layers - 1) * 2 * layer / product_rate
    attended = sum(min(i + 1, window) for i in range(input_tokens)) * (layers - 1)
    prompt_attention_s = (attended + min(input_tokens, window)) * 4 * q / rate
    later = output_tokens - 1
    whole_s = max(
        requests * (prompt_s + later * token_s),
        requests * output_tokens / batch * weights_s,
        requests * prompt_s + later * weights_s,
    )
    whole_s += requests * prompt_attention_s
    whole_s += requests * sum(attention_s(input_tokens + i) for i in range(1, output_tokens))
    return {
        "prefill": input_tokens / (prompt_s + prompt_attention_s),
        "decode": lambda context: 1 / (max(token_s, weights_s / batch) + attention_s(context)),
        "output": requests * output_tokens / whole_s,
    }


def shares_check(report, shape, batch):
    first, count = report["input"], report["output"]
    found = limits(shape, report, first, count, report["requests"], batch)
    for kind in ("prefill", "output"):
        assert report[f"{kind}_share"] == pytest.approx(
            report[f"{kind}_tokens_per_s"] / found[kind]
        )
    if rate := report["decode_tokens_per_s"]:  # null if every token was read at once
        least, most = (
            rate / found["decode"](context) for context in (first + 1, first + count - 1)
        )
        assert least * 0.999999 <= report["decode_share"] <= most * 1.000001


@pytest.fixture(scope="module")
def fixed_ceilings(pytestconfig, tmp_path_factory):
    library = tmp_path_factory.mktemp("ceilings") / "ceilings.so"
    command = ["cc", "-shared", "-fPIC", "-Iinclude", "-xc", "-", "-o", library]
    subprocess.run(command, input=FIXED_CEILINGS, text=True, check=True, cwd=pytestconfig.rootpath)
    return library


@pytest.fixture
def bench(cli, fixed_ceilings):
    """Runs under ceilings that are far above any CPU's, unless `speeds` lowers them."""

    def run(shape, *flags, speeds="1", fp8=0, cache=0):
        variables = {"LD_PRELOAD": fixed_ceilings, "SPEEDS": speeds, "FP8": fp8, "CACHE": cache}
        flags = ("--random-weights", "--json", "--input", 24, "--output", 40, *flags)
        done = cli("bench", shape, *flags, variables=variables)
        return json.loads(done.stdout) | {"log": done.stderr}

    return run


@pytest.mark.parametrize(
    ("shape", "input_tokens", "batch", "kind", "expected"),
    [
        ("llama-2-13b", 512, 1, "decode", 121),
        ("qwen2-7b", 512, 1, "decode", 225),
        ("llama-3.1-8b", 512, 1, "decode", 211),
        ("llama-2-13b", 2048, 1, "prefill", 2048 / 67e-3 * 40 / 39),
        ("qwen2-7b", 2048, 1, "prefill", 2048 / 34.5e-3 * 28 / 27),
        ("llama-2-13b", 512, 64, "output", 2835),
        ("qwen2-7b", 512, 256, "output", 16400),
    ],
)
def test_the_formula_gives_the_limits_of_an_h100(shape, input_tokens, batch, kind, expected):
    found = limits(SHAPES / shape, H100, input_tokens, 256, batch, batch)
    found["decode"] = found["decode"](input_tokens + 128)
    assert found[kind] == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize(
    ("flags", "batch", "ceilings"),
    [
        (["--requests", 1], 1, {}),  # bound by reading the weights
        (["--requests", 64], 64, {}),  # bound by multiplying with them
        (["--requests", 64], 64, {"fp8": 7e12}),
        (["--requests", 7, "--concurrency", 3], 3, {}),
        (["--requests", 4, "--max-batch", 2], 2, {}),
        (["--requests", 1], 1, {"cache": 100_000}),
        (["--requests", 1], 1, {"cache": 1 << 30}),
    ],
)
def test_each_share_is_a_rate_over_the_formula(bench, model, flags, batch, ceilings):
    report = bench(model, *flags, **ceilings)
    assert report["ceiling_fp8_flops_per_s"] == ceilings.get("fp8")
    shares_check(report, model, batch)


def test_a_sliding_window_bounds_what_attention_must_do(bench, model, tmp_path):
    windowed = {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
    config = config_read(model) | windowed | {"sliding_window": 8}
    (tmp_path / "config.json").write_text(json.dumps(config))
    shares_check(bench(tmp_path), tmp_path, 1)


def least_s(report, kind):
    """The least time for one token."""
    return report[f"{kind}_share"] / report[f"{kind}_tokens_per_s"]


@pytest.mark.parametrize("cache", [0, 140_000])
def test_the_limit_counts_the_experts_that_steps_read(bench, expert_shape, cache):
    """With arithmetic all but free, a limit is the time to read the weights and the KV."""
    unrouted = 2 * (3 * (64 * (2 * 64 + 2 * 32 + 16) + 2 * 64 + 2 * 16) + 64 * 320 + 64)
    expert = 2 * 3 * 64 * 64
    assert unrouted < 140_000 < unrouted + expert
    report = bench(expert_shape, "--input", 200, "--output", 300, fp8=1e30, cache=cache)
    assert report["decode_experts"] in (2, None)  # null if every token was read at once
    assert 2 < report["prefill_experts"] <= 16

    kv_bytes = sum(range(201, 500)) * 3 * 2 * 32 * 4
    attention_s = (2 * sum(range(201)) + 200) * 4 * 64 / 4e12
    read = (least_s(report, "output") * 300 - attention_s) * 1e12 - kv_bytes
    prompt_experts = (read - 300 * (unrouted - cache)) / expert - 299 * 3 * 2
    assert prompt_experts == pytest.approx(round(prompt_experts), abs=1e-3)
    assert 3 * 2 < round(prompt_experts) <= 2 * 16 + 2  # only one token reaches the last layer


def test_a_batch_reads_more_experts_than_one_token_and_each_only_once(bench, expert_shape):
    report = bench(expert_shape, "--requests", 16, "--output", 400, "--temperature", 1)
    assert 2 < report["stats"]["experts_read"] / report["stats"]["steps"] / 3 <= 16
    assert report["decode_experts"] is None or 2 <= report["decode_experts"] <= 16


def test_the_limit_counts_the_flops_of_the_picked_experts(bench, expert_shape):
    report = bench(expert_shape, "--input", 1, "--output", 1, cache=1 << 30)
    layer = 64 * (2 * 64 + 2 * 32 + 16) + 2 * 3 * 64 * 64
    flops = 2 * (3 * layer + 64 * 320) + 3 * 4 * 64
    assert least_s(report, "prefill") == pytest.approx(flops / 4e12)


def test_each_layer_s_attention_counts_with_its_own_heads(bench, tmp_path):
    config = config_read(SHAPES / "gemma-4-26b-a4b") | {"enable_moe_block": False}
    config |= {"num_hidden_layers": 6, "hidden_size": 32, "intermediate_size": 32}
    config |= {"vocab_size": 64, "sliding_window": 8, "head_dim": 16, "global_head_dim": 128}
    (tmp_path / "config.json").write_text(json.dumps(config))

    def later_tokens_s(first):
        flags = ["--input", first, "--output", 41]
        whole, prompt = bench(tmp_path, *flags), bench(tmp_path, *flags, "--output", 1)
        return least_s(whole, "output") * 41 - least_s(prompt, "output")

    # Both prompts fill the windows, so only the full layer reads more: 2 KV heads, in float32.
    more_bytes = 40 * 100 * 2 * 2 * 128 * 4
    assert later_tokens_s(124) - later_tokens_s(24) == pytest.approx(more_bytes / 1e12)


def test_accepted_drafts_save_steps_in_the_limit_too(bench, model):
    flags = ["--output", 1000]
    plain, drafted = bench(model, *flags), bench(model, *flags, "--speculate", 4)
    assert drafted["stats"]["draft_tokens_accepted"] > 100
    steps = drafted["stats"]["steps"] / plain["stats"]["steps"]
    assert 1 / 5 < least_s(drafted, "output") / least_s(plain, "output") < steps * 1.05


def test_ceilings_that_a_run_beats_are_measured_again(bench, model):
    report = bench(model, speeds="1e-9 1 2")
    assert report["ceiling_bytes_per_s"] == 1e12
    shares_check(report, model, 1)

    report = bench(model, speeds="1e-9 2e-9 1e-9 1")
    assert report["ceiling_bytes_per_s"] == 2e3 and report["output_tokens_per_s"] > 0
    assert [report[f"{kind}_share"] for kind in KINDS] == [None] * 3
    assert "faster than the ceilings allow" in report["log"]


def test_the_measured_ceilings_bound_a_model_that_fits_in_a_cache(cli, model):
    report = json.loads(cli("bench", model, "--json", "--threads", 1, "--output", 500).stdout)
    shares_check(report, model, 1)
    assert 0 < report["output_share"] <= 1


@pytest.mark.whole_gpu
@pytest.mark.parametrize("flags", [[], ["--quantize", "fp8"]])
def test_a_gpu_s_ceilings_bound_a_long_prefill(cli, gpu, flags):
    work = ["--input", 2048, "--output", 2, "--requests", 4, "--kv-memory", "2G", *flags]
    done = cli("bench", SHAPES / "qwen2-7b", "--random-weights", "--json", "--devices", gpu, *work)
    report = json.loads(done.stdout)
    assert 0 < report["prefill_share"] <= 1 and report["cache_bytes"] > 0
    assert (report["ceiling_fp8_flops_per_s"] is None) == (not flags)


def test_timed_arrivals_leave_only_prefill_with_a_limit(cli, model):
    report = json.loads(cli("bench", model, "--json", "--requests", 2, "--rate", 500).stdout)
    assert report["prefill_share"] > 0
    assert (report["decode_share"], report["output_share"]) == (None, None)


@pytest.mark.parametrize("flags", [[], ["--replicas", 2]])
def test_several_ranks_have_no_shares_of_one_device_s_limit(cli, model, flags):
    done = cli("bench", model, "--json", "--devices", "cpu,cpu", "--kv-memory", "16M", *flags)
    assert [json.loads(done.stdout)[f"{kind}_share"] for kind in KINDS] == [None] * 3
    assert "only for a lone rank" in done.stderr

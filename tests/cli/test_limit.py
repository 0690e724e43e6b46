"""The limit, worked out from config.json alone. One test holds that to the figures behind the H100
targets, whose shapes are too large to run here; the other holds the program to it."""

import json

import pytest

from bench.program import SHAPES, config_read


def limits(shape, bandwidth, rate, input_tokens, output_tokens, batches):
    """Prefill, decode and output, in tokens a second, summed token by token and step by step."""
    config = config_read(shape)
    layers, hidden = config["num_hidden_layers"], config["hidden_size"]
    q = config["num_attention_heads"] * config["head_dim"]
    kv = config["num_key_value_heads"] * config["head_dim"]
    body = layers * hidden * (2 * q + 2 * kv + 3 * config["intermediate_size"])
    head = hidden * config["vocab_size"]
    norms = (2 * layers + 1) * hidden
    value_bytes = 4 if config["dtype"] == "float32" else 2

    def step_s(batch, context):
        weights_s = (body + head + norms) * value_bytes / bandwidth
        kv_s = batch * context * layers * 2 * kv * value_bytes / bandwidth
        return max(weights_s, batch * 2 * (body + head) / rate) + kv_s

    requests = sum(batches)
    prompt = 2 * head + sum(2 * body + 4 * layers * q * (i + 1) for i in range(input_tokens))
    prefill_s = requests * prompt / rate
    decode_s = sum(step_s(n, input_tokens + i) for n in batches for i in range(1, output_tokens))
    return {
        "prefill": requests * input_tokens / prefill_s,
        "decode": requests * (output_tokens - 1) / decode_s,
        "output": requests * output_tokens / (prefill_s + decode_s),
    }


@pytest.mark.parametrize(
    ("shape", "input_tokens", "batch", "kind", "expected"),
    [
        ("llama-2-13b", 512, 1, "decode", 121),
        ("qwen2-7b", 512, 1, "decode", 224),
        ("llama-3.1-8b", 512, 1, "decode", 211),
        ("llama-2-13b", 2048, 1, "prefill", 2048 / 67e-3),
        ("qwen2-7b", 2048, 1, "prefill", 2048 / 34.5e-3),
        ("llama-2-13b", 512, 64, "output", 2820),
        ("qwen2-7b", 512, 256, "output", 16100),
    ],
)
def test_the_formula_gives_the_limits_of_an_h100(shape, input_tokens, batch, kind, expected):
    found = limits(SHAPES / shape, 3.18e12, 800e12, input_tokens, 256, [batch])
    assert found[kind] == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize(
    ("flags", "batches"),
    [
        ([], [1]),  # bound by reading the weights
        (["--max-batch", 256], [256]),  # bound by multiplying with them
        (["--concurrency", 3], [3, 3, 1]),
        (["--max-batch", 2], [2, 2]),
    ],
)
def test_each_share_is_a_rate_over_the_formula(cli, model, flags, batches):
    work = ["--input", 24, "--output", 40, "--requests", sum(batches), *flags]
    report = json.loads(cli("bench", model, "--json", *work).stdout)
    ceilings = report["ceiling_bytes_per_s"], report["ceiling_flops_per_s"]
    for kind, limit in limits(model, *ceilings, 24, 40, batches).items():
        rate = report[f"{kind}_tokens_per_s"]  # null if every token was read at once
        assert report[f"{kind}_share"] == (rate and pytest.approx(rate / limit))


def test_timed_arrivals_leave_only_prefill_with_a_limit(cli, model):
    report = json.loads(cli("bench", model, "--json", "--requests", 2, "--rate", 500).stdout)
    assert report["prefill_share"] > 0
    assert (report["decode_share"], report["output_share"]) == (None, None)

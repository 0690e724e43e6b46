"""What the commands say, plan and fetch follows the formats of the weights and the KV cache."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.cli.mock_hub import NAME
from tests.cli.test_doctor import by_check
from tests.oracle import quantizers
from tests.oracle.quantizers import Format, Gptq

SHAPES = Path(__file__).parents[2] / "bench" / "shapes"
FP8_FLAGS = ("--quantize", "fp8", "--kv-dtype", "fp8")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Wide enough that the padding of a matrix's last rows is no part of its size."""
    format = Format(Gptq(128), {"bits": 4}, "float16", file="quantize_config.json")
    return quantizers.write(tmp_path_factory.mktemp("gptq"), format)


@pytest.fixture
def gptq(written):
    return written[0]


@pytest.fixture
def plain(written):
    return written[1]


@pytest.fixture
def doctor(cli):
    return lambda *flags, **options: by_check(cli("doctor", "--json", *flags, **options).stdout)


@pytest.mark.parametrize(
    ("folder", "flags", "weights", "cache"),
    [("plain", FP8_FLAGS, "fp8", "fp8"), ("gptq", ("--devices", "cpu,cpu"), "gptq", "float32")],
)
def test_the_doctor_and_the_engine_agree_on_formats_and_memory(
    request, cli, doctor, folder, flags, weights, cache
):
    flags = [request.getfixturevalue(folder), "--devices", "cpu", "--kv-memory", "128K", *flags]
    report = doctor(*flags)
    engine = cli("bench", *flags, "--input", 2, "--output", 2, "--json")
    figures = json.loads(engine.stdout)
    assert (figures["quantization"], figures["kv_dtype"]) == (weights, cache)
    assert f"with {weights} weights, context {report['max_context']}," in engine.stderr
    assert report["quantization"]["message"].startswith(f"{weights} weights")
    for text in engine.stderr, report["quantization"]["message"]:
        assert (" in fp8" in text) == (cache == "fp8")
    parts = ("weight_bytes", "workspace_bytes", "kv_bytes")
    total = sum(rank[part] for rank in report["ranks"] for part in parts)
    assert total == pytest.approx(figures["device_bytes"], rel=0.02)


def test_plans_count_codes_and_scales(doctor):
    layers, hidden, mlp = 40, 5120, 13824
    codes, rows = layers * hidden * (4 * hidden + 3 * mlp), layers * (5 * hidden + 2 * mlp)
    left = 2 * (13_015_864_320 - codes)
    fp8 = doctor(SHAPES / "llama-2-13b", "--device-memory", "16GiB", *FP8_FLAGS)
    assert fp8["ranks"][0]["weight_bytes"] == left + codes + 4 * rows
    assert fp8["ranks"][0]["kv_bytes"] == fp8["kv_tokens"] * 2 * layers * 40 * (128 + 4)
    awq = doctor(SHAPES / "llama-2-13b-awq", "--device-memory", "15GiB")
    assert awq["ranks"][0]["weight_bytes"] == left + codes // 2 + 4 * codes // 128
    assert awq["max_context"] == 4096


@pytest.mark.parametrize(
    ("shape", "memory", "advice"),
    [
        ("llama-2-13b", "16GiB", ["12.4 GiB"]),
        ("llama-2-13b", "12GiB", []),
        ("llama-2-13b-awq", "6GiB", []),
    ],
)
def test_fp8_is_suggested_only_where_it_would_fit(doctor, shape, memory, advice):
    message = doctor(SHAPES / shape, "--device-memory", memory, status=1)["rank 0"]["message"]
    assert "out of memory" in message
    assert re.findall(r"--quantize fp8, with which it needs (.*)\.", message) == advice


def test_four_bits_are_not_rounded_again(cli, doctor, gptq):
    flags = [gptq, "--devices", "cpu", "--quantize", "fp8"]
    message = doctor(*flags, status=1)["quantization"]["message"]
    assert "in 4 bits already (gptq). Leave it out" in message
    assert message in cli("batch", *flags, status=2).stderr


def test_the_doctor_says_what_16_bits_do_to_fp8_on_a_cpu(doctor, plain):
    flags = [plain, "--devices", "cpu", "--quantize", "fp8"]
    assert doctor(*flags)["dtype"]["verdict"] == "ok"
    assert "rounds the inputs" in doctor(*flags, "--dtype", "half")["dtype"]["message"]


def test_settings_in_a_file_of_their_own_are_fetched(cli, hub, gptq):
    hub.files = {path.name: path.read_bytes() for path in gptq.iterdir()}
    hub.files["quant_config.json"] = b"{}"
    assert "with gptq weights" in cli("run", NAME, "Hello", "--max-tokens", 1).stderr
    assert {"quantize_config.json", "quant_config.json"} <= hub.downloaded()


def test_a_worker_must_read_the_same_zeros_as_its_leader(cli, start, gptq, address, tmp_path):
    other = shutil.copytree(gptq, tmp_path / "other")
    (other / "quantize_config.json").write_text('{"checkpoint_format": "gptq_v2"}')
    line = json.dumps({"prompt": [5, 6], "max_tokens": 3, "temperature": 0, "logprobs": 0})
    flags = ["--kv-dtype", "fp8", "--kv-blocks", 9]
    leader = start("batch", gptq, "--tensor-parallel", 2, "--listen", address, *flags)
    joining = ["--devices", "cpu", "--leader", address]
    assert "but other weights" in cli("worker", other, *joining, status=1).stderr
    start("worker", gptq, *joining)
    apart = leader.communicate(line.encode())[0]
    together = cli("batch", gptq, "--devices", "cpu,cpu", *flags, stdin=line).stdout
    assert json.loads(apart)["choices"] == json.loads(together)["choices"]

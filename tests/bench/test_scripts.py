"""Each benchmark script runs to its end on a tiny shape, and keeps what it promises."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from bench.checkpoint import checkpoint_write
from tests.conftest import ROOT

TINY = {
    "architectures": ["Qwen2ForCausalLM"],
    "model_type": "qwen2",
    "dtype": "bfloat16",
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "intermediate_size": 48,
    "vocab_size": 2000,
    "max_position_embeddings": 4096,
}
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}


@pytest.fixture
def shape(tmp_path):
    """It stands in for Qwen2-7B, and is the only shape in its folder."""
    folder = tmp_path / "shapes" / "qwen2-7b"
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(TINY))
    return folder


@pytest.fixture
def slow_shape(shape):
    """Its steps take milliseconds. Tokens that all come in one read give no rate of decoding."""
    (shape / "config.json").write_text(json.dumps(TINY | {"hidden_size": 256, "vocab_size": 2**17}))
    return shape


def script(name, *arguments, status=0):
    command = [sys.executable, "-m", f"bench.{name}", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture
def on_cpu(troupe):
    return ["--troupe", troupe, "--devices", "cpu"]


def test_targets_run_a_shared_work_once(on_cpu, shape, tmp_path):
    saved = tmp_path / "reports.json"
    flags = ["--rows", "qwen-256", "qwen-top-p", "--runs", 1, "--save", saved]
    lines = script("targets", "--shapes", shape.parent, *flags, *on_cpu).stdout.splitlines()
    [greedy], [sampled] = (entry["reports"] for entry in json.loads(saved.read_text()))
    assert greedy["output_digest"] != sampled["output_digest"]
    assert f"{greedy['output_share']:.1%} of the limit" in lines[0]
    ratio = sampled["decode_tokens_per_s"] / greedy["decode_tokens_per_s"]
    assert f"{ratio:.3f} of qwen-256" in lines[1]


def test_targets_go_on_after_a_row_fails(on_cpu, shape):
    flags = ["--shapes", shape.parent, "--rows", "13b-decode", "qwen-first-token"]
    lines = script("targets", *flags, *on_cpu, status=1).stdout.splitlines()
    assert "FAILED" in lines[0]
    assert re.search(r"ms to first token \(\S+ \S+ \S+\), .* target 47", lines[1])


def test_targets_give_up_on_a_run_that_takes_too_long(on_cpu, shape):
    flags = ["--shapes", shape.parent, "--rows", "qwen-256", "--runs", 1000, "--timeout", 0.1]
    assert "took over 0.1 s" in script("targets", *flags, *on_cpu, status=1).stdout


def test_a_sweep_is_drawn_with_every_point_in_view(on_cpu, slow_shape, tmp_path):
    flags = ["--concurrency", 1, 4, "--input", 8, "--output", 32]
    script("latency_curve", slow_shape, tmp_path / "curve.json", *flags, *on_cpu)
    svg = ElementTree.fromstring(script("draw_latency_curve", tmp_path / "curve.json").stdout)
    _, _, width, height = map(int, svg.get("viewBox").split())
    dots = [(float(dot.get("cx")), float(dot.get("cy"))) for dot in svg.findall("{*}circle")]
    assert [0 < x < width and 0 < y < height for x, y in dots] == [True, True]


def test_pressure_compares_overload_with_what_fits(on_cpu, shape):
    flags = ["--random-weights", "--fit", 2, "--input", 16, "--output", 16]
    assert "Overloaded, it keeps" in script("pressure", shape, *flags, *on_cpu).stdout


@pytest.mark.parametrize(
    "changes",
    [{}, LLAMA | {"dtype": "float16"}, LLAMA | {"dtype": "float32", "tie_word_embeddings": True}],
)
def test_a_written_checkpoint_is_one_that_transformers_loads(shape, tmp_path, changes):
    from transformers import AutoModelForCausalLM

    (shape / "config.json").write_text(json.dumps(TINY | changes))
    size = checkpoint_write(shape, tmp_path)
    model, faults = AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(faults.values())
    assert size == sum(weight.nbytes for weight in model.parameters())
    assert all(0.01 < weight.abs().max() < 0.021 for weight in model.parameters())


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--max-context", 2], 1)])
def test_start_up_leaves_nothing_behind(on_cpu, shape, tmp_path, flags, status):
    flags = ["--folder", tmp_path, "--runs", 1, *flags]
    done = script("start_up", shape, *flags, *on_cpu, status=status)
    assert ("First token after" in done.stdout) == (status == 0)
    assert list(tmp_path.iterdir()) == [shape.parent]


def test_the_attention_peer_times_prefill_and_decode(shape):
    flags = ["--device", "cpu", "--prefill", 32, "--batch", 2, "--context", 16]
    output = script("peers.torch_attention", shape, *flags).stdout
    assert re.findall(r"default .* (\S+/s)", output) == ["TFLOP/s", "TB/s"]


def test_the_transformers_peer_is_printed_beside_troupe(troupe, slow_shape, monkeypatch):
    # Compiling would take a minute, and a C++ compiler.
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    flags = ["--device", "cpu", "--input", 8, "--output", 32, "--prompt", 16, "--troupe", troupe]
    output = script("peers.transformers_generate", slow_shape, *flags).stdout
    assert len(re.findall(r"transformers [\d.]+, Troupe [\d.]+", output)) == 2


def test_http_throughput_is_set_beside_the_direct_figure(on_cpu, shape):
    load = ["--input", 8, "--output", 4, "--requests", 3, "--runs", 1]
    line = script("http_throughput", shape, *load, *on_cpu).stdout
    direct, served, share = map(float, re.findall(r"[\d.]+", line))
    assert share == pytest.approx(100 * served / direct, rel=0.05)

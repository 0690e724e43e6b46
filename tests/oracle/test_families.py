"""Each family, config form and storage format gives the logprobs of transformers."""

import copy
import json
import subprocess

import pytest

from tests.oracle import checkpoints, scores
from tests.oracle.cases import experts, gemma, llama, long_context

CASES = llama.CASES | experts.CASES | gemma.CASES | long_context.CASES
LENGTHS = [2, 37, 300]


@pytest.fixture(params=CASES.values(), ids=CASES)
def case(request):
    return request.param


@pytest.fixture
def folder(case, tmp_path):
    return case.write(tmp_path)


def misread_errors(case, folder, model, runs):
    """Gives each misreading, and how far `runs` are from transformers under it."""
    config = (folder / "config.json").read_text()
    for misreading in case.misreadings:
        if callable(misreading):
            misread = copy.deepcopy(model)
            misreading(misread)
        else:
            checkpoints.config_edit(folder, misreading)
            misread = scores.transformers_load(folder)
            (folder / "config.json").write_text(config)
        name = getattr(misreading, "__name__", misreading)
        yield name, scores.errors(runs, scores.from_transformers(misread, runs))


def test_logprobs_match_transformers(batch, folder, figure, case):
    model = scores.transformers_load(folder)
    prompts = checkpoints.random_prompts(folder, LENGTHS)
    for ranks in sorted({1, case.ranks}):
        group = ",".join(["cpu"] * ranks)
        flags = case.flags + (("--threads", 1) if ranks > 1 else ())
        runs = scores.from_troupe(batch, folder, prompts, 20, *flags, devices=group)
        error = scores.errors(runs, scores.from_transformers(model, runs)).max()
        figure(f"largest error {error:.1e} on {group}")
        assert error < scores.FLOAT32_TOLERANCE
    for name, errors in misread_errors(case, folder, model, runs[-1:]):
        assert errors.max() > 100 * scores.FLOAT32_TOLERANCE, name


def test_a_gpu_is_as_near_as_transformers_in_16_bits(gpu, batch, folder, figure, case):
    dtype = "bfloat16" if case.settings.get("dtype") == "bfloat16" else "float16"
    more = scores.LENGTHS_FOR_EXPERTS if scores.has_experts(folder) else []
    prompts = checkpoints.random_prompts(folder, more + LENGTHS)
    flags = ("--dtype", dtype, "--max-batch", 4, "--kv-memory", "64M", *case.flags)
    runs = scores.from_troupe(batch, folder, prompts, 20, *flags, devices=gpu)
    model = scores.transformers_load(folder)
    truth = scores.from_transformers(model, runs)
    peers = scores.from_transformers(scores.transformers_load(folder, dtype), runs)
    ours, theirs = (scores.errors(it, truth) for it in (runs, peers))
    figure(f"mean error {ours.mean():.1e}, {ours.mean() / theirs.mean():.2f} of transformers'")
    misread = misread_errors(case, folder, model, runs[-len(LENGTHS) :])
    if scores.has_experts(folder):
        ratios = scores.ratios_with_experts(ours, theirs)
        figure(", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items()))
        assert all(ratio <= 1.5 for ratio in ratios.values())
        for name, errors in misread:
            assert max(scores.ratios_with_experts(errors, theirs).values()) > 3, name
    else:
        assert ours.mean() <= 1.5 * theirs.mean() and ours.max() <= 2 * theirs.max()
        for name, errors in misread:
            assert errors.max() > 10 * theirs.max(), name


def test_dynamic_rope_says_where_it_stops(troupe, tmp_path):
    settings = checkpoints.TINY | CASES["rope dynamic"].settings
    command = [troupe, "batch", checkpoints.write(tmp_path, settings), "--devices", "cpu", "-q"]
    request = json.dumps({"prompt": [1] * 600})
    done = subprocess.run(command, input=request, capture_output=True, text=True)
    assert "dynamic RoPE scaling is served up to its unscaled length, 512 tokens" in done.stderr
    assert json.loads(done.stdout)["error"]["code"] == "context_length_exceeded"


def test_longrope_says_how_to_go_beyond_the_original_context(troupe, tmp_path):
    settings = checkpoints.TINY | long_context.phi3(400, long_context.longrope(8))
    command = [troupe, "batch", checkpoints.write(tmp_path, settings), "--devices", "cpu", "-q"]
    request = json.dumps({"prompt": [1] * 401, "max_tokens": 1})

    def run(*flags):
        return subprocess.run([*command, *flags], input=request, capture_output=True, text=True)

    short, long = run(), run("--max-context", "402")
    assert "short factors, up to 400 tokens. A --max-context above that, up to 4096" in short.stderr
    assert "raise --max-context" in json.loads(short.stdout)["error"]["message"]
    assert (long.returncode, long.stderr) == (0, "")


def test_a_norm_that_overflows_fails_the_request(troupe, devices, tmp_path):
    folder = checkpoints.write(
        tmp_path, checkpoints.TINY | llama.GRANITE | {"embedding_multiplier": 1e25}
    )
    command = [troupe, "batch", folder, "--devices", devices, "--kv-blocks", "8", "-q"]
    done = subprocess.run(command, input='{"prompt": [1, 2]}', capture_output=True, text=True)
    assert json.loads(done.stdout)["error"]["code"] == "not_finite"

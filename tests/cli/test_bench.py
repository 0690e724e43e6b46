"""`bench` does the work that it was asked for, and its figures follow from one another."""

import json
import shutil

import pytest


@pytest.fixture
def shape(model, tmp_path):
    """A folder that holds only config.json."""
    (tmp_path / "shape").mkdir()
    shutil.copy(model / "config.json", tmp_path / "shape")
    return tmp_path / "shape"


@pytest.fixture
def bench(cli, shape):
    return lambda *flags: json.loads(
        cli("bench", shape, "--random-weights", "--json", *flags).stdout
    )


@pytest.mark.parametrize("flags", [[], ["--concurrency", 3], ["--rate", 500], ["--max-queue", 2]])
def test_every_request_runs_in_full_with_nothing_cached(bench, flags):
    report = bench("--input", 40, "--output", 20, "--requests", 7, *flags)
    assert (report["prompt_tokens"], report["output_tokens"]) == (280, 140)
    assert report["stats"]["requests_finished"] == 8
    assert report["stats"]["prefix_hit_tokens"] == 0
    assert report["output_tokens_per_s"] == pytest.approx(140 / report["duration_s"])
    assert report["prompt_tokens_per_s"] == pytest.approx(280 / report["duration_s"])
    assert 0 < report["first_token_p50_ms"] <= report["first_token_p99_ms"]
    assert report["first_token_p99_ms"] <= report["duration_s"] * 1000


def test_concurrency_limits_the_requests_that_share_a_step(bench):
    flags = ["--input", 4, "--output", 200, "--requests", 4]
    assert (
        bench(*flags, "--concurrency", 1)["stats"]["steps"] >= 800 > bench(*flags)["stats"]["steps"]
    )


def test_decode_is_what_follows_the_prefill(bench):
    report = bench("--input", 500, "--output", 500)
    prefill_s = 500 / report["prefill_tokens_per_s"]
    decoded = report["decode_tokens_per_s"] * (report["duration_s"] - prefill_s)
    assert 0 < decoded < 499.01
    assert report["decode_bytes_per_s"] / report["decode_tokens_per_s"] > 500 * 512  # of KV alone


def test_what_cannot_be_measured_is_null(bench):
    report = bench("--input", 4, "--output", 1)
    assert (report["decode_tokens_per_s"], report["between_tokens_p50_ms"]) == (None, None)


def test_the_report_is_readable_without_json(cli, shape):
    assert "Time to first token, p99" in cli("bench", shape, "--random-weights").stdout


def test_a_workload_beyond_the_context_is_refused(cli, shape):
    done = cli("bench", shape, "--random-weights", "--max-context", 200, status=1)
    assert "--input 128 and --output 128 do not fit" in done.stderr

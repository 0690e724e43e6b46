"""`bench` does the work that it was asked for, and its figures follow from one another."""

import json
import resource
import shutil

import pytest

from bench.checkpoint import checkpoint_write
from bench.program import config_read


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


def test_each_run_has_new_prompts_and_its_own_report(cli, shape):
    flags = ["--random-weights", "--json", "--input", 40, "--output", 5, "--requests", 2]
    lines = cli("bench", shape, *flags, "--runs", 3).stdout.splitlines()
    reports = [json.loads(line) for line in lines]
    assert [report["output_tokens"] for report in reports] == [10, 10, 10]
    assert len({report["output_digest"] for report in reports}) == 3
    assert reports[-1]["stats"]["prefix_hit_tokens"] == 0


def test_output_is_greedy_unless_asked_and_then_seeded(bench):
    def digest(*flags):
        return bench("--input", 8, "--output", 20, "--requests", 3, *flags)["output_digest"]

    hot = ["--temperature", 1]
    greedy, sampled = digest(), digest(*hot)
    assert digest(*hot, "--concurrency", 1) == sampled
    assert digest(*hot, "--top-k", 1) == digest(*hot, "--top-p", 0) == greedy
    assert len({greedy, sampled, digest(*hot, "--top-p", 0.5), digest(*hot, "--seed", 9)}) == 4


def test_a_filter_without_a_temperature_draws_a_warning(cli, shape):
    assert "give --temperature" in cli("bench", shape, "--random-weights", "--top-p", 0.9).stderr


@pytest.mark.unsanitized("a sanitizer reserves far more memory than the limit")
def test_without_memory_for_the_ceilings_there_are_rates_but_no_shares(cli, shape):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (200 << 20, 200 << 20))

    flags = ["--random-weights", "--json", "--threads", 1, "--kv-blocks", 16]
    done = cli("bench", shape, *flags, preexec_fn=limit_memory)
    assert "no shares of the limit: measuring the ceilings" in done.stderr
    report = json.loads(done.stdout)
    assert report["output_tokens_per_s"] > 0
    assert [report[f"{kind}_share"] for kind in ("prefill", "decode", "output")] == [None] * 3


@pytest.mark.unsanitized("a sanitizer's own memory hides that of the weights")
def test_weights_count_in_the_memory_beyond_files(cli, shape, tmp_path):
    config = config_read(shape) | {"intermediate_size": 32768}
    (shape / "config.json").write_text(json.dumps(config))
    size = checkpoint_write(shape, tmp_path)
    flags = ["--json", "--input", 1, "--output", 1, "--step-tokens", 1, "--kv-blocks", 1]
    read, made = (
        json.loads(cli("bench", tmp_path, *flags, *more).stdout)
        for more in ([], ["--random-weights"])
    )
    assert all(run["host_beyond_files_bytes"] > 0.9 * size for run in (read, made))
    assert size < read["device_bytes"] < 1.5 * size


@pytest.mark.parametrize("flags", [[], ["--isolate"], ["--devices", "cpu,cpu"]])
def test_experts_are_counted_once_wherever_the_ranks_run(cli, expert_shape, flags):
    work = ["--random-weights", "--input", 1, "--output", 30, "--kv-memory", "1M"]
    stats = json.loads(cli("bench", expert_shape, "--json", *work, *flags).stdout)["stats"]
    assert stats["experts_read"] == stats["steps"] * 3 * 2 > 0


def test_only_a_model_with_experts_reports_them(cli, model, expert_shape):
    assert "Experts a layer" in cli("bench", expert_shape, "--random-weights", "--input", 8).stdout
    assert "Experts" not in cli("bench", model, "--input", 8, "--output", 8).stdout

"""The metrics' format, and the series that have vLLM's names."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.ranks.processes import wait_for
from tests.server.client import COMPLETIONS, ENDLESS

NAME = 'a "b" \\ 模\nc'
LABELS = r'engine="0",model_name="a \"b\" \\ 模\nc"'
ABORTS = 'request_success_total,finished_reason="abort"'
ERRORS = 'request_success_total,finished_reason="error"'


@pytest.fixture(scope="module")
def server(serve_for_module):
    limits = ["--max-batch", 1, "--kv-blocks", 2048, "--max-context", 30000]
    return serve_for_module("--name", NAME, *limits)


def series(server):
    """Each vllm: sample, by its name and the labels that are its own."""
    lines = [line for line in server.ask("/metrics").body.decode().split("\n") if line[:1] == "v"]
    samples = [
        re.fullmatch(rf"vllm:(\w+){{{re.escape(LABELS)}(.*)}} (\S+)", line) for line in lines
    ]
    return {sample[1] + sample[2]: float(sample[3]) for sample in samples}


@contextlib.contextmanager
def growth(server):
    """Gives a dict, which afterwards holds how much each series grew."""
    before, grown = series(server), {}
    yield grown
    server.reaches(queue_requests=0, kv_blocks_held=0)
    grown |= {name: value - before[name] for name, value in series(server).items()}


def promtool_check(text):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    promtool = shutil.which("promtool", path=path)
    assert promtool, "promtool is missing: scripts/test installs it"
    done = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True)
    return done.returncode, done.stderr.decode().splitlines()


def test_promtool_objects_only_to_the_colon_in_vllms_names(server):
    server.get(COMPLETIONS, {"prompt": "a", "max_tokens": 2})
    assert promtool_check(server.ask("/metrics/troupe").body) == (0, [])
    text = server.ask("/metrics").body
    names = sorted(re.findall(r"^# TYPE (vllm:\w+)", text.decode(), re.M))
    assert promtool_check(text) == (
        3,
        [f"{name} metric names should not contain ':'" for name in names],
    )


def test_every_statistic_of_the_engine_is_a_metric(serve, tmp_path):
    server = serve("--stats", tmp_path / "stats")
    server.get(COMPLETIONS, {"prompt": "abc", "max_tokens": 1})
    server.reaches(kv_blocks_held=0, requests_finished_total=1)
    metrics = server.metrics
    server.stop()
    stats = json.loads((tmp_path / "stats").read_text())
    del stats["collective"]
    assert {name: metrics.get(name, metrics.get(f"{name}_total")) for name in stats} == stats


def test_buckets_are_vllms(server):
    def bounds(name):
        return " ".join(re.findall(rf'\b{name}_bucket,le="([^"]+)"', " ".join(series(server))))

    assert bounds("time_to_first_token_seconds") == (
        "0.001 0.005 0.01 0.02 0.04 0.06 0.08 0.1 0.25 0.5 0.75 1.0 2.5 5.0 7.5 10.0 20.0 40.0 "
        "80.0 160.0 640.0 2560.0 +Inf"
    )
    for name in ("inter_token_latency", "request_time_per_output_token"):
        assert bounds(f"{name}_seconds") == (
            "0.01 0.025 0.05 0.075 0.1 0.15 0.2 0.3 0.4 0.5 0.75 1.0 2.5 5.0 7.5 10.0 20.0 40.0 "
            "80.0 +Inf"
        )
    phases = [f"request_{phase}_time" for phase in ("queue", "prefill", "decode", "inference")]
    for name in ("e2e_request_latency", *phases):
        assert bounds(f"{name}_seconds") == (
            "0.3 0.5 0.8 1.0 1.5 2.0 2.5 5.0 10.0 15.0 20.0 30.0 40.0 50.0 60.0 120.0 240.0 480.0 "
            "960.0 1920.0 7680.0 +Inf"
        )
    for name in ("prompt", "generation", "max_num_generation"):
        assert bounds(f"request_{name}_tokens") == (
            "1.0 2.0 5.0 10.0 20.0 50.0 100.0 200.0 500.0 1000.0 2000.0 5000.0 10000.0 20000.0 +Inf"
        )


def test_counts_agree_with_the_replies(server):
    body = {"prompt": ["x" * 40, "yz"], "n": 3, "max_tokens": 20, "ignore_eos": True}
    with growth(server) as grown:
        server.get(COMPLETIONS, body)
        again = {"prompt": "x" * 40, "guided_choice": ["abc"]}
        usage = server.get(COMPLETIONS, again)["usage"]
        server.ask(COMPLETIONS, {"prompt": "a" * 30001}).error(400)
    last = usage["completion_tokens"]
    expected = {
        "prompt_tokens_total": 40 + 2 + 40,
        "generation_tokens_total": 6 * 20 + last,
        "prefix_cache_queries_total": 40 + 2 + 40,
        "prefix_cache_hits_total": 32,
        'request_success_total,finished_reason="length"': 6,
        'request_success_total,finished_reason="stop"': 1,
        ABORTS: 0,
        ERRORS: 0,
        "time_to_first_token_seconds_count": 7,
        "e2e_request_latency_seconds_count": 7,
        "request_prompt_tokens_sum": 4 * 40 + 3 * 2,
        'request_prompt_tokens_bucket,le="2.0"': 3,
        'request_prompt_tokens_bucket,le="20.0"': 3,
        'request_prompt_tokens_bucket,le="50.0"': 7,
        "request_generation_tokens_sum": 6 * 20 + last,
        "request_max_num_generation_tokens_sum": 2 * 20 + last,
        "request_queue_time_seconds_count": 3,
    }
    assert {name: grown[name] for name in expected} == expected


def test_gauges_show_the_load_and_times_show_the_wait(server):
    body = {"prompt": "waits", "max_tokens": 501, "ignore_eos": True}
    with growth(server) as grown:
        running = server.begin(COMPLETIONS, ENDLESS | {"n": 1, "prompt": "r" * 1000})
        server.reaches(sequences_running=1)
        began = time.monotonic()
        waiting = server.begin(COMPLETIONS, body)
        server.reaches(sequences_waiting=1)
        seen_waiting = time.monotonic()
        wait_for(lambda: series(server)["kv_cache_usage_perc"] > 1000 / 16 / 2048)
        now = series(server)
        waited = time.monotonic() - seen_waiting
        running.close()
        with contextlib.closing(waiting):
            waiting.getresponse().read()
        whole = time.monotonic() - began
    assert (now["num_requests_running"], now["num_requests_waiting"]) == (1, 1)
    assert 0 < now["kv_cache_usage_perc"] == now["gpu_cache_usage_perc"] < 1
    assert series(server)["kv_cache_usage_perc"] == 0 and grown[ABORTS] == 1
    queue, prefill, decode, inference = (
        grown[f"request_{phase}_time_seconds_sum"]
        for phase in ("queue", "prefill", "decode", "inference")
    )
    assert queue > waited and prefill > 0 and decode > 0
    assert queue + inference < grown["e2e_request_latency_seconds_sum"] < whole
    assert inference == pytest.approx(prefill + decode, abs=1e-5)
    per_token = grown["request_time_per_output_token_seconds_sum"]
    assert per_token == pytest.approx(decode / 500, abs=2e-6)


def test_tokens_after_the_first_output_have_a_latency(server):
    with growth(server) as grown:
        body = {"prompt": "a", "max_tokens": 300, "ignore_eos": True}
        server.get(COMPLETIONS, body)
    assert grown["inter_token_latency_seconds_count"] < 300
    parts = grown["time_to_first_token_seconds_sum"] + grown["inter_token_latency_seconds_sum"]
    assert parts == pytest.approx(grown["e2e_request_latency_seconds_sum"], abs=1e-5)


def test_a_timeout_is_an_error(server):
    body = ENDLESS | {"timeout": 0.2, "stream": True}
    with growth(server) as grown:
        # On a busy machine it may time out before it is accepted, and then it is not counted.
        wait_for(lambda: server.ask(COMPLETIONS, body).status == 200)
    assert (grown[ERRORS], grown[ABORTS]) == (1, 0)


def test_the_gateway_finds_the_caches_shape(server):
    shape = (
        'block_size="16",cache_dtype="float32",enable_prefix_caching="True",num_gpu_blocks="2048"'
    )
    assert series(server)[f"cache_config_info,{shape}"] == 1

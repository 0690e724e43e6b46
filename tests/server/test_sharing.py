"""What clients and API keys share: the queue, connections, the cache, the workers and the log."""

import contextlib
import fcntl
import os
import resource
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.ranks.processes import TIMEOUT_S, wait_for
from tests.server.client import COMPLETIONS, ENDLESS, Server

BRIEF = {"prompt": "a", "max_tokens": 1}
KEYS = ("--api-key", "a", "--api-key", "b")
AS_B = {"Authorization": "Bearer b"}


@pytest.fixture
def clients():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def begin(clients):
    """begin(server, body) sends a request, which stays open until the test ends."""
    return lambda server, body, path=COMPLETIONS: clients.enter_context(
        contextlib.closing(server.begin(path, body))
    )


def test_each_key_has_its_own_prefix_cache_whatever_the_salt(serve):
    server = serve(*KEYS)

    def cached(key, **more):
        body = {"prompt": "Secret " * 10, "max_tokens": 1} | more
        usage = server.ask(COMPLETIONS, body, {"Authorization": f"Bearer {key}"}).json["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached("a"), cached("a"), cached("a", cache_salt="s")] == [0, 64, 0]
    assert [cached("b", cache_salt=salt) for salt in ("s", "a", "key 0", None)] == [0] * 4
    assert cached("b", prompt=["Secret " * 10, "a"]) == 64


@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_negative_priority_counts_only_if_it_is_trusted(serve, is_trusted):
    server = serve("--max-batch", 1, *["--trust-priority"] * is_trusted)
    with contextlib.closing(server.begin(COMPLETIONS, ENDLESS | {"n": 1})):
        server.reaches(sequences_running=1)
        timeout = TIMEOUT_S if is_trusted else 0.3
        answer = server.ask(COMPLETIONS, BRIEF | {"priority": -(2**31), "timeout": timeout})
        assert (answer.status, server.metrics["preemptions_total"] > 0) == (
            (200, True) if is_trusted else (504, False)
        )


def test_lists_leave_room_in_the_queue(serve, begin):
    server = serve("--max-queue", 16)
    for _ in range(3):
        begin(server, {"prompt": ["a"] * 2048, "max_tokens": 200, "ignore_eos": True})
    wait_for(lambda: server.metrics["requests_finished_total"] > 16)
    with server.unharmed():
        assert 3 <= server.metrics["queue_requests"] <= 11
        server.get("/ready")


@pytest.mark.parametrize("stream", [False, True])
def test_a_list_longer_than_the_queue_is_answered_as_its_prompts_are_alone(serve, stream):
    server = serve("--max-queue", 2)
    body = {"max_tokens": 3, "temperature": 1, "seed": 1, "ignore_eos": True}
    prompts = [f"Story {number}" for number in range(30)]
    alone = [server.get(COMPLETIONS, body | {"prompt": p})["choices"][0]["text"] for p in prompts]
    body |= {"prompt": prompts}
    texts = [""] * len(prompts)
    for reply in server.chunks(COMPLETIONS, body) if stream else [server.get(COMPLETIONS, body)]:
        for choice in reply["choices"]:
            texts[choice["index"]] += choice["text"]
    assert texts == alone


@pytest.mark.parametrize(
    ("bad", "code"),
    [("", "invalid"), ([999], "invalid"), ("x" * 40000, "context_length_exceeded")],
    ids=["empty", "no such token", "too long"],
)
def test_a_bad_prompt_at_the_end_of_a_long_list_has_its_own_status(server, bad, code):
    body = {"prompt": ["fine"] * 2047 + [bad], "stream": True, "ignore_eos": True}
    error = server.ask(COMPLETIONS, body).error(400)
    assert error["message"].startswith("prompt[2047]") and error["code"] == code


def test_a_lists_timeout_covers_all_of_its_prompts(server):
    body = {"prompt": ["a"] * 2048, "max_tokens": 500, "ignore_eos": True, "timeout": 0.3}
    server.ask(COMPLETIONS, body).error(504)


@pytest.mark.parametrize(("flag", "status"), [("--max-queue", 429), ("--max-connections", 503)])
def test_one_key_cannot_take_every_place(serve, begin, flag, status):
    server = serve(*KEYS, flag, 8)
    server.key = "a"
    for _ in range(6):
        begin(server, ENDLESS)
    server.reaches(queue_requests=6)
    assert "this API key" in server.ask(COMPLETIONS, BRIEF).error(status)["message"]
    assert server.ask(COMPLETIONS, BRIEF, AS_B).status == 200


def test_a_small_text_and_another_keys_large_one_overtake_a_keys_large_ones(serve, begin):
    server = serve(*KEYS)
    server.key = "a"
    large = {"prompt": "a b " * 100_000}
    waiting = [begin(server, large, "/tokenize").sock for _ in range(40)]
    assert server.get("/tokenize", {"prompt": "ab"})["count"] == 2
    assert server.ask("/tokenize", large, AS_B).json["count"] == 400_000
    assert len(select.select(waiting, [], [], 0)[0]) < 40


UNFINISHED = [b"", b"GET /hea", b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"]


@pytest.mark.parametrize("sent", UNFINISHED, ids=["silent", "in the head", "in the body"])
def test_idle_connections_give_way_but_a_running_request_does_not(serve, clients, begin, sent):
    server = serve("--max-connections", 4, "--client-timeout", 10 * TIMEOUT_S)
    begin(server, ENDLESS)
    server.reaches(queue_requests=1)
    idle = [clients.enter_context(server.send(sent)) for _ in range(200)]
    server.get("/health")
    server.get(COMPLETIONS, BRIEF)
    assert idle[0].recv(1) == b""
    figures = server.metrics
    assert figures["queue_requests"] == 1 and figures["connections"] <= 4 + 64


def test_idle_connections_give_way_when_descriptors_run_out(serve, clients):
    server = serve("--client-timeout", 10 * TIMEOUT_S)
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (100, 100))
    for _ in range(300):
        clients.enter_context(server.send(b""))
    server.get("/health")
    server.get(COMPLETIONS, BRIEF)


def test_a_client_that_has_stopped_reading_gives_up_its_connection(serve, begin):
    server = serve("--max-connections", 1, "--client-timeout", 10 * TIMEOUT_S)
    body = {"prompt": "Scored " * 100, "prompt_logprobs": 20, "max_tokens": 1, "n": 128}
    begin(server, body).getresponse()
    wait_for(lambda: server.ask(COMPLETIONS, BRIEF).status == 200)
    server.says("dropped: it was not reading")


class Unlogged(Server):
    """One whose log goes to a pipe."""

    port = None

    def __init__(self, troupe, model, port, *flags, **options):
        self.port = port
        usual = ["--devices=cpu", "--threads=1", f"--port={self.port}", "--verbose"]
        self.popen = subprocess.Popen([troupe, "serve", model, *usual, *flags], **options)

    def is_ready(self):
        with contextlib.suppress(ConnectionError):
            return self.ask("/ready").status == 200


@pytest.mark.parametrize("is_file", [False, True], ids=["stderr", "file"])
def test_a_blocked_log_drops_lines_and_says_so(
    troupe, model, tmp_path, clients, reserve_port, is_file
):
    os.mkfifo(pipe := tmp_path / "pipe")
    log = clients.enter_context(pipe.open("r+b", buffering=0))
    fcntl.fcntl(log, fcntl.F_SETPIPE_SZ, 4096)
    flags = [f"--log-file={pipe}"] * is_file
    server = Unlogged(troupe, model, reserve_port(), *flags, stderr=None if is_file else log)
    clients.callback(server.popen.kill)
    wait_for(server.is_ready)

    def fill():
        line = b"GET /%s HTTP/1.1\r\n\r\n" % (b"%01" * 200)
        before = server.metrics["log_lines_dropped_total"]
        while server.metrics["log_lines_dropped_total"] == before:
            for client in [server.send(line) for _ in range(100)]:
                with client:
                    assert client.recv(12) == b"HTTP/1.1 404"

    fill()
    server.get(COMPLETIONS, BRIEF)
    read = bytearray()
    while b"log lines were dropped" not in read[-8192:]:
        assert select.select([log], [], [], TIMEOUT_S)[0]
        read += log.read(4096)
    fill()
    server.popen.send_signal(signal.SIGTERM)
    assert server.popen.wait(TIMEOUT_S) == 0


def test_a_short_stress_of_every_kind_of_client(troupe, model):
    """Sanitizers need more addresses than the cap, and its limits on time are for a benchmark."""
    size = ["--minutes=0.1", "--scale=0.05", "--cap-gib=0", f"--most-health-s={TIMEOUT_S}"]
    command = [sys.executable, "-m", "bench.server_stress", model, f"--troupe={troupe}", *size]
    done = subprocess.run(
        [*command, "--devices=cpu", "--threads=1", "--max-context=2048"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and done.stdout.count("'200'") == 2, done.stdout + done.stderr

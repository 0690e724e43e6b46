"""Keys, limits and bad input. None of it may harm a healthy request."""

import asyncio
import base64
import contextlib
import json
import socket
import time

import pytest

from bench.serving import chunks_parse, stream_open
from tests.server.client import CHAT, COMPLETIONS, ENDLESS, HELLO, rest_of

BRIEF = {"prompt": "a", "max_tokens": 1}


@pytest.fixture(scope="module")
def server(serve_for_module):
    flags = ["--api-key", "right", "--max-body", "1M", "--max-headers", "4K"]
    server = serve_for_module(*flags, variables={"TROUPE_API_KEY": "second, third"})
    server.key = "right"
    return server


@pytest.fixture
def guarded(server):
    with server.unharmed():
        yield server


def test_every_route_but_the_probes_needs_a_key(guarded):
    paths = ["/", "/metrics", "/v1/models", "/absent"]
    posts = [CHAT, COMPLETIONS, "/mii/tiny", "/tokenize", "/detokenize"]
    wrong = [
        "Bearer wrong",
        "Bearer righ",
        "Bearer rightt",
        "Bearer ",
        "right",
        "Basic !",
        "Basic ",
    ]
    for headers in [{}, *({"Authorization": value} for value in wrong)]:
        for path in paths + posts:
            answer = guarded.ask(path, BRIEF if path in posts else None, headers)
            assert answer.error(401)["code"] == "invalid_api_key"
        assert [guarded.ask(path, None, headers).status for path in ("/health", "/ready")] == [
            200
        ] * 2
    basic = "Basic " + base64.b64encode(b"anyone:right").decode()
    for value in ("bearer right", "Bearer second", "Bearer third", basic):
        assert guarded.ask("/", None, {"Authorization": value}).status == 200


def test_an_empty_key_does_not_leave_the_server_open(serve):
    assert "none empty" in serve("--api-key", "", waits=False).ends(2).log
    assert "is empty" in serve(variables={"TROUPE_API_KEY": ""}, waits=False).ends(2).log


def nested(depth):
    return b"[" * depth + b"]" * depth


def chat_with(name, value):
    return json.dumps({"messages": HELLO})[:-1].encode() + b', "%s": %s}' % (name, value)


BAD_BODIES = {
    "empty": b"",
    "a list": b"[]",
    "cut short": b'{"messages": [',
    "deep": nested(200000),
    "deep in a field": chat_with(b"metadata", nested(5000)),
    "deep in a schema": chat_with(b"guided_json", b'"%s"' % nested(5000)),
    "not UTF-8": b'{"messages": [{"role": "user", "content": "\xff\xfe"}]}',
    "half an escape": b'{"messages": [{"role": "user", "content": "\\ud80"}]}',
    "beyond a double": chat_with(b"temperature", b"1e999"),
    "beyond 64 bits": chat_with(b"seed", b"9" * 30),
    "beyond 32 bits": chat_with(b"min_tokens", b"4294967296"),
    "negative": chat_with(b"n", b"-1"),
    "too many": chat_with(b"n", b"100000"),
    "NaN": chat_with(b"top_p", b"NaN"),
    "no such token": chat_with(b"logit_bias", b'{"99999": 1}'),
    "attached audio": b'{"messages": [{"role": "user", "content": "Hi", "audio": {"id": "a"}}]}',
    "an image": b'{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}',
    "a model that is no name": chat_with(b"model", b"5"),
    "unsupported": chat_with(b"best_of", b"2"),
}


def test_bad_bodies_get_400(guarded):
    for name, body in BAD_BODIES.items():
        answer = guarded.ask(CHAT, body)
        assert answer.status == 400, name
        assert answer.error(400)["type"] == "invalid_request_error"


def head(*lines):
    return "\r\n".join([*lines, "Authorization: Bearer right", "", ""]).encode()


def test_what_is_too_large_or_not_http_is_refused(guarded):
    assert "--max-body" in guarded.ask(CHAT, b" " * (3 << 20)).error(413)["message"]
    assert "--max-body" in guarded.ask(CHAT, iter([b" " * 65536] * 20)).error(413)["message"]
    assert "--max-headers" in guarded.ask("/", None, {"A": "a" * 5000}).error(431)["message"]
    post = f"POST {CHAT} HTTP/1.1"
    for data, status in [
        (head(post, "Content-Length: 99999999999", "Expect: 100-continue"), 413),
        (head(post, "Content-Length: -1"), 400),
        (head(post, "Content-Length: 1", "Transfer-Encoding: chunked"), 400),
        (head(post, "Sec-Fetch-Site: cross-site"), 403),
        (b"\x16\x03\x01 not HTTP", 400),
    ]:
        assert rest_of(guarded.send(data)).startswith(b"HTTP/1.1 %d " % status)


def test_requests_may_be_pipelined_chunked_or_from_http_1_0(server):
    body = json.dumps(BRIEF | {"stream": True}).encode()
    post = f"POST {COMPLETIONS} HTTP/1.1"
    chunked = head(post, "Transfer-Encoding: chunked") + b"%x\r\n%s\r\n0\r\n\r\n" % (
        len(body),
        body,
    )
    old = head(f"POST {COMPLETIONS} HTTP/1.0", f"Content-Length: {len(body)}") + body
    answers = rest_of(server.send(chunked + head("HEAD /health?a=b HTTP/1.1") + old))
    _, first, second, third = answers.split(b"HTTP/1.1 200 OK")
    assert chunks_parse(first)[-1]["choices"] == chunks_parse(third)[-1]["choices"]
    assert second.endswith(b"\r\n\r\n") and b"status" not in second and b"chunked" not in third

    waiting = server.send(head(post, "Expect: 100-continue", "Content-Length: 9"))
    with waiting:
        assert waiting.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"


def test_a_slow_sender_and_an_idle_client_are_cut_off(serve):
    server = serve("--client-timeout", 0.3)
    idle, slow = server.send(b""), server.send(b"GET /health HTTP/1.1\r\nA: ")
    for _ in range(8):
        slow.sendall(b"a")
        time.sleep(0.1)
    slow.sendall(b"\r\n\r\n")
    assert rest_of(slow).startswith(b"HTTP/1.1 408") and rest_of(idle) == b""


def test_connections_past_the_limit_get_503_but_probes_get_through(serve):
    server = serve("--max-connections", 2)
    with contextlib.ExitStack() as clients:
        for _ in range(2):
            clients.callback(server.begin(COMPLETIONS, ENDLESS).close)
        server.reaches(queue_requests=2)
        answer = server.ask(COMPLETIONS, BRIEF)
        assert answer.error(503)["code"] == "too_many_connections" and answer.headers["Retry-After"]
        assert server.ask("/health").status == 200
    server.reaches(connections=1)
    server.get(COMPLETIONS, BRIEF)


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_gets_429_and_a_disconnect_frees_it_in_any_state(serve, stream):
    server = serve("--max-queue", 3, "--max-batch", 1)
    body = ENDLESS | {"n": 1, "stream": stream}
    with contextlib.ExitStack() as clients:
        for prompt in ("decodes", "waits", "prefills " * 3000):
            clients.callback(server.begin(COMPLETIONS, body | {"prompt": prompt}).close)
        server.reaches(queue_requests=3, sequences_running=1)
        assert server.ask(COMPLETIONS, body).error(429)["type"] == "rate_limit_error"
        assert [server.ask(path).status for path in ("/health", "/ready")] == [200, 503]
    server.reaches(queue_requests=0, kv_blocks_held=0, sequences_waiting=0)
    assert server.metrics['http_responses_total{status="499"}'] == 3
    assert server.metrics["output_tokens_total"] < 30000
    server.get("/ready")


@pytest.mark.parametrize("limit", [("--max-unread", "64K"), ("--client-timeout", "0.2")])
def test_a_client_that_does_not_read_is_dropped(serve, limit):
    server = serve("--max-unread", "8M", *limit)
    with asyncio.run(stream_open(server.port, ENDLESS | {"logprobs": 20}, window=2048)):
        server.says(f"499 .* dropped: .*{limit[0]}")
        server.reaches(queue_requests=0, kv_blocks_held=0, connections=1)


def test_a_client_that_reads_slowly_is_kept(serve):
    server = serve("--max-unread", "1G", "--client-timeout", 1)
    body = ENDLESS | {"logprobs": 20, "max_tokens": 200}
    with asyncio.run(stream_open(server.port, body, window=1 << 16)) as client:
        client.setblocking(True)
        received = b""
        for _ in range(8):
            time.sleep(0.2)
            received += client.recv(1 << 17, socket.MSG_WAITALL)
        assert chunks_parse(received + rest_of(client))[-1]["choices"][0]["finish_reason"]

"""Input that arrives before the answer to an earlier request."""

import contextlib
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.ranks.processes import wait_for
from tests.server.client import COMPLETIONS, ENDLESS, rest_of

PROBE = b"GET /health HTTP/1.1\r\n\r\n"
LAST_PROBE = b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n"


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module("--max-body", "1M")


def post(body):
    data = json.dumps(body).encode()
    return f"POST {COMPLETIONS} HTTP/1.1\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


def statuses(answers):
    return re.findall(rb"HTTP/1.1 (\d+)", answers)


@pytest.mark.parametrize("size", [70_000, 20_000_000])
def test_a_disconnect_cancels_however_much_input_follows_the_request(server, size):
    with server.send(post(ENDLESS)) as client:
        server.reaches(queue_requests=1)
        client.sendall(PROBE * (size // len(PROBE)))
        assert server.metrics["request_memory_bytes"] < 2 << 20
    server.reaches(queue_requests=0, connections=1)


def test_many_requests_and_large_ones_are_all_answered(server):
    large = post({"prompt": "a", "max_tokens": 20, "user": "u" * 200_000})
    with server.send(b"") as client, ThreadPoolExecutor(1) as pool:
        pool.submit(client.sendall, large * 3 + PROBE * 10_000 + LAST_PROBE)
        assert statuses(rest_of(client)) == [b"200"] * 10_004


def test_too_much_input_ends_the_connection_after_the_answer(server):
    first = post(ENDLESS | {"timeout": 2})
    assert statuses(rest_of(server.send(first + PROBE * 100_000))) == [b"504"]


def test_the_loop_sleeps_while_a_client_sends_and_does_not_read(serve):
    server = serve()

    def is_asleep():
        with open(f"/proc/{server.pid}/stat") as file:
            ticks.append(file.read().split()[13:15])
        return len(ticks) >= 100 and ticks[-100] == ticks[-1]

    ticks = []
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        client.connect(("127.0.0.1", server.port))
        client.settimeout(1)
        with contextlib.suppress(TimeoutError):
            client.sendall(b"GET / HTTP/1.1\r\n\r\n" * 20_000)
        wait_for(is_asleep)
        assert server.metrics["connections"] == 2

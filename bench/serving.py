"""A running `troupe serve`, and a client light enough to load it with thousands of streams."""

import asyncio
import contextlib
import json
import re
import resource
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from typing import Any

from bench.program import RunError, Troupe

Body = dict[str, Any]


@contextlib.contextmanager
def server_start(
    troupe: Troupe, *words: object, cap_bytes: int = 0
) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    """Gives it, and its port on loopback. The cap is on its address space."""

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (cap_bytes, cap_bytes))

    with tempfile.NamedTemporaryFile("r") as log:
        flags = ["--port=0", "--log-level=info", f"--log-file={log.name}"]
        command = troupe.command("serve", *words, *flags)
        with subprocess.Popen(command, preexec_fn=cap if cap_bytes else None) as process:
            try:
                deadline = time.monotonic() + troupe.timeout_s
                text = ""
                while not (found := re.search(r"serving .*:(\d+)\n", text := text + log.read())):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RunError(f"the server did not start\n{text}")
                    time.sleep(0.05)
                yield process, int(found[1])
            finally:
                process.terminate()


@contextlib.contextmanager
def serving(troupe: Troupe, *words: object) -> Iterator[int]:
    """Gives its port on loopback."""
    with server_start(troupe, *words) as (_, port):
        yield port


def metrics_parse(text: str) -> dict[str, float]:
    return {name: float(value) for name, value in re.findall(r"^troupe_(.*) (\S+)$", text, re.M)}


def metrics_read(port: int) -> dict[str, float]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
        return metrics_parse(response.read().decode())


async def stream_open(port: int, body: Body, window: int | None = None) -> socket.socket:
    """Sends a completion. A small `window` keeps the kernel from reading on the client's behalf."""
    loop = asyncio.get_running_loop()
    client = socket.socket()
    client.setblocking(False)
    if window:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
    await loop.sock_connect(client, ("127.0.0.1", port))
    data = json.dumps(body | {"stream": True}).encode()
    head = f"POST /v1/completions HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(data)}\r\n"
    await loop.sock_sendall(client, f"{head}\r\n".encode() + data)
    return client


async def stream_read(client: socket.socket, most_bytes: float = float("inf")) -> bytes:
    """Closes it, at the end or once it has had so much."""
    received = bytearray()
    with client:
        loop = asyncio.get_running_loop()
        while len(received) < most_bytes and (piece := await loop.sock_recv(client, 1 << 16)):
            received += piece
    return bytes(received)


def chunks_parse(response: bytes) -> list[Body]:
    """The server splits no event under 256 KiB between two of HTTP's chunks."""
    events = re.findall(rb"^data: (.*)$", response, re.M)
    if events[-1:] != [b"[DONE]"]:
        raise RunError(f"a stream ended with {response[-300:]!r}")
    return [json.loads(event) for event in events[:-1]]

"""The clients of bench.server_stress. Each function is one visit by one kind of client."""

import contextlib
import json
import random
import resource
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from bench.serving import Body

COMPLETIONS = "/v1/completions"
STORY = "Once upon a time. "
SLOW_PATTERNS = [r"^(.{1,80}\s?){1,40}$", r"^(\w{1,30} ?){1,60}$", r"^([a-z]{1,50}[ ,.]*){1,50}$"]
# Without keys the server cannot tell one client's requests from many clients', so a client that
# fills --max-queue by itself is not a fault of the server's.
KEYLESS_MOST_REQUESTS = 1000


@dataclass
class Client:
    port: int
    keys: list[str]
    scale: float
    draw: random.Random
    is_over: threading.Event
    outcomes: Counter[str] = field(default_factory=Counter)

    def size(self, usual: int) -> int:
        """From half of the usual size to all of it, times the scale."""
        return max(1, round(usual * self.scale * self.draw.uniform(0.5, 1)))

    def body_size(self) -> int:
        """Mostly within --max-body, at any scale."""
        return min(self.size(8_000_000), self.draw.randrange(6_000_000, 8_500_000))

    def sockets(self, usual: int) -> int:
        return min(self.size(usual), resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 3)

    def requests(self, usual: int) -> int:
        return min(self.sockets(usual), 3000 if self.keys else KEYLESS_MOST_REQUESTS)

    def pause(self, most_s: float) -> None:
        self.is_over.wait(self.draw.uniform(0, most_s))

    def repeat(self, count: int) -> Iterator[int]:
        return (index for index in range(count) if not self.is_over.is_set())

    def head(self, path: str, size: int) -> bytes:
        key = f"Authorization: Bearer {self.draw.choice(self.keys)}\r\n" if self.keys else ""
        lines = f"POST {path} HTTP/1.1\r\nConnection: close\r\nContent-Length: {size}\r\n{key}\r\n"
        return lines.encode()

    def connect(self, stack: contextlib.ExitStack, window: int = 0) -> socket.socket:
        client = stack.enter_context(socket.socket())
        client.settimeout(5)
        if window:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        client.connect(("127.0.0.1", self.port))
        return client

    def send(
        self, stack: contextlib.ExitStack, path: str, body: Body | bytes, window: int = 0
    ) -> socket.socket:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        client = self.connect(stack, window)
        with contextlib.suppress(OSError):  # it may be refused before it has all arrived
            client.sendall(self.head(path, len(data)) + data)
        return client

    def read(self, client: socket.socket, seconds: float, pause_s: float = 0) -> None:
        """Reads to the end or for so long, and counts the status."""
        deadline = time.monotonic() + seconds
        status = ""
        client.settimeout(0.2)
        while time.monotonic() < deadline and not self.is_over.wait(pause_s):
            try:
                piece = client.recv(1024 if pause_s else 1 << 20)
            except TimeoutError:
                continue
            except OSError:
                break
            status = status or piece[9:12].decode()
            if not piece:
                break
        self.outcomes[status or "none"] += 1

    def ask(self, path: str, body: Body | bytes, seconds: float = 10, copies: int = 1) -> None:
        with contextlib.ExitStack() as stack:
            for client in [self.send(stack, path, body) for _ in self.repeat(copies)]:
                self.read(client, seconds / copies)


def lists(client: Client) -> None:
    prompts = ["Once"] * min(client.size(4096), 2048)
    if client.draw.random() < 0.2:
        client.ask("/mii/m", {"prompts": prompts}, 5)
        return
    more = {"n": client.draw.choice([1, 8, 128]), "stream": client.draw.random() < 0.5}
    client.ask(COMPLETIONS, {"prompt": prompts} | more, 8, copies=client.size(4))


def salts(client: Client) -> None:
    salt = "x" * (client.body_size() // 2)
    client.ask(COMPLETIONS, {"prompt": ["a"] * 2048, "max_tokens": 1, "cache_salt": salt})


def uploads(client: Client) -> None:
    size = client.body_size()
    piece = b" " * (1 << 16)
    with contextlib.ExitStack() as stack:
        left = {client.connect(stack): size - 1 for _ in client.repeat(client.sockets(200))}
        for upload in left:
            upload.sendall(client.head(COMPLETIONS, size))
            upload.setblocking(False)
        while left and not client.is_over.wait(0.01):
            for upload in left:
                try:
                    left[upload] -= upload.send(piece[: left[upload]])
                except BlockingIOError:
                    pass
                except OSError:
                    left[upload] = 0
            left = {upload: count for upload, count in left.items() if count}
        client.pause(10)


def trees(client: Client) -> None:
    """Bodies that are many times larger once they are parsed."""
    item = client.draw.choice([b"0", b"{}", b"[]", b'""', b'{"role":"user","content":""}'])
    items = b",".join([item] * (client.body_size() // (len(item) + 1)))
    path, form = client.draw.choice(
        [
            (COMPLETIONS, b'{"prompt":[%s]}'),
            (COMPLETIONS, b'{"prompt":"a","max_tokens":1,"metadata":[%s]}'),
            (COMPLETIONS, b'{"prompt":"a","max_tokens":1,"guided_json":{"enum":[%s]}}'),
            ("/v1/chat/completions", b'{"messages":[%s]}'),
            ("/mii/m", b'{"prompts":[%s]}'),
            ("/detokenize", b'{"tokens":[%s]}'),
        ]
    )
    client.ask(path, form % items, copies=client.size(4))


def texts(client: Client) -> None:
    word = client.draw.choice([STORY, "a", " ", "7"])
    text = word * (client.body_size() // len(word))
    client.ask(client.draw.choice(["/tokenize", COMPLETIONS]), {"prompt": text}, 10, client.size(3))


def replies(client: Client) -> None:
    prompt = STORY * 90
    scores = client.draw.choice([{"prompt_logprobs": 20}, {"echo": True, "logprobs": 20}])
    body = {"prompt": [prompt] * min(client.size(8), 2048), "n": 128, "max_tokens": 2} | scores
    client.ask(COMPLETIONS, body | {"stream": client.draw.random() < 0.5}, 15)


def stalled_readers(client: Client) -> None:
    body = {"prompt": STORY * 20, "echo": True, "logprobs": 20, "n": 8, "max_tokens": 30}
    with contextlib.ExitStack() as stack:
        for index in client.repeat(client.requests(100)):
            client.send(stack, COMPLETIONS, body | {"stream": index % 2 == 0}, window=2048)
        client.pause(40)


def slow_readers(client: Client) -> None:
    body = {"prompt": "Once", "logprobs": 20, "n": 16, "ignore_eos": True, "stream": True}
    with contextlib.ExitStack() as stack:
        client.read(client.send(stack, COMPLETIONS, body, window=4096), 10, pause_s=0.05)


def idlers(client: Client) -> None:
    start = client.draw.choice([b"", b"GET /hea", client.head(COMPLETIONS, 100) + b"{"])
    with contextlib.ExitStack() as stack:
        for _ in client.repeat(client.sockets(6000)):
            client.connect(stack).sendall(start)
        client.pause(10)


def patterns(client: Client) -> None:
    schema = {"type": "string", "pattern": client.draw.choice(SLOW_PATTERNS)}
    body = {"prompt": "a", "max_tokens": 200, "guided_json": schema}
    client.ask(COMPLETIONS, body, 5, copies=client.size(3))


def schemas(client: Client) -> None:
    fields = {
        f"f{index}": {"type": "string", "maxLength": client.draw.randrange(200, 65536)}
        for index in range(client.size(6))
    }
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    client.ask(COMPLETIONS, {"prompt": ["a"] * 2048, "max_tokens": 1, "guided_json": schema}, 3)


def priorities(client: Client) -> None:
    prompts = ["Once"] * min(client.size(64), 2048)
    client.ask(COMPLETIONS, {"prompt": prompts, "n": 128, "priority": -(2**31)}, 5)


def leavers(client: Client) -> None:
    with contextlib.ExitStack() as stack:
        for index in client.repeat(client.requests(300)):
            client.send(stack, COMPLETIONS, {"prompt": STORY * 9, "n": 8, "stream": index % 2 == 0})
        client.pause(1)


KINDS: list[Callable[[Client], None]] = [
    lists,
    salts,
    uploads,
    trees,
    texts,
    replies,
    stalled_readers,
    slow_readers,
    idlers,
    patterns,
    schemas,
    priorities,
    leavers,
]

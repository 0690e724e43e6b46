"""Every kind of demanding client at once, against `troupe serve` under an address-space cap.

python -m bench.server_stress MODEL --minutes 10
python -m bench.server_stress MODEL --minutes 2 --scale 10

It fails unless the server lives, /health always answers in time, memory stays under its limit and
all comes back, and a polite neighbour always gets exactly the text that it gets alone.
"""

import argparse
import contextlib
import http.client
import json
import multiprocessing
import random
import re
import resource
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from bench.program import Troupe, arguments_parse, parser_new
from bench.serving import Body, chunks_parse, metrics_parse, server_start
from bench.stress_clients import COMPLETIONS, KINDS, Client

PATIENCE_S = 60
POLITE: list[Body] = [
    {"prompt": "Once upon a time", "max_tokens": 8, "temperature": 0},
    {"prompt": "Story: ", "max_tokens": 16, "seed": 1, "temperature": 1, "n": 2, "stream": True},
    {"prompt": ["One", "Two", "Three"], "max_tokens": 4, "seed": 2, "temperature": 1},
    {"prompt": "Yes?", "max_tokens": 8, "temperature": 0, "guided_choice": ["yes", "no"]},
]
AT_REST = {"connections": 1, "queue_requests": 0, "kv_blocks_held": 0}
AT_REST_MOST_BYTES = 4096  # the headers of the request that asks


@dataclass
class Neighbour:
    port: int
    key: str

    def ask(self, path: str, body: Body | None = None) -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        with contextlib.closing(connection):
            headers = {"Authorization": f"Bearer {self.key}"}
            data = json.dumps(body) if body else None
            connection.request("POST" if body else "GET", path, data, headers)
            response = connection.getresponse()
            answer = response.read()
        if response.status != 200:
            raise OSError(f"status {response.status}: {answer[:200]!r}")
        return answer

    def texts(self, body: Body) -> dict[int, str]:
        answer = self.ask(COMPLETIONS, body)
        texts: dict[int, str] = {}
        for reply in chunks_parse(answer) if body.get("stream") else [json.loads(answer)]:
            for choice in reply["choices"]:
                texts[choice["index"]] = texts.get(choice["index"], "") + choice["text"]
        return texts


@dataclass
class Watch:
    """The times that one repeated question took, and what went wrong."""

    seconds: list[float] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        times = sorted(self.seconds)
        return f"{len(times)} times, median {times[len(times) // 2]:.3f} s, worst {times[-1]:.3f} s"


def watch(is_right: Callable[[int], object], duration_s: float) -> Watch:
    found, end = Watch(), time.monotonic() + duration_s
    while (began := time.monotonic()) < end or not found.seconds:
        try:
            if not is_right(len(found.seconds)):
                found.faults.append("the answer is not the one that it gets alone")
        except Exception as error:
            found.faults.append(repr(error))
        found.seconds.append(time.monotonic() - began)
        time.sleep(0.05)
    return found


def health_watch(neighbour: Neighbour, duration_s: float) -> Watch:
    return watch(lambda _: neighbour.ask("/health"), duration_s)


def polite_watch(neighbour: Neighbour, alone: list[dict[int, str]], duration_s: float) -> Watch:
    count = len(POLITE)
    return watch(lambda i: neighbour.texts(POLITE[i % count]) == alone[i % count], duration_s)


def visits_repeat(kind: Callable[[Client], None], client: Client) -> Counter[str]:
    while not client.is_over.is_set():
        with contextlib.suppress(OSError):
            kind(client)
        client.pause(1)
    return client.outcomes


def load_run(
    neighbour: Neighbour, keys: list[str], options: argparse.Namespace, duration_s: float
) -> tuple[Watch, Watch, Counter[str]]:
    """The two watchers have processes of their own, so that the clients' threads delay neither."""
    alone = [neighbour.texts(body) for body in POLITE]
    is_over = threading.Event()
    with (
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes,
        ThreadPoolExecutor(len(KINDS)) as threads,
    ):
        health = processes.submit(health_watch, neighbour, duration_s)
        polite = processes.submit(polite_watch, neighbour, alone, duration_s)
        visits = []
        for kind in KINDS:
            draw = random.Random(f"{options.seed} {kind.__name__}")
            client = Client(neighbour.port, keys, options.scale, draw, is_over)
            visits.append(threads.submit(visits_repeat, kind, client))
        try:
            watches = health.result(), polite.result()
        finally:
            is_over.set()
        return *watches, sum((each.result() for each in visits), Counter())


def rest_await(neighbour: Neighbour) -> list[str]:
    """Gives the faults."""
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        figures = metrics_parse(neighbour.ask("/metrics").decode())
        left = {name: figures[name] for name, rest in AT_REST.items() if figures[name] != rest}
        if figures["request_memory_bytes"] > AT_REST_MOST_BYTES:
            left["request_memory_bytes"] = figures["request_memory_bytes"]
        if not left:
            print(f"  evicted   {figures['request_memory_evictions_total']:.0f} for memory")
            return []
        time.sleep(0.05)
    return [f"the server never came to rest: {left}"]


def memory_check(server: subprocess.Popen[bytes], most_mib: float) -> list[str]:
    status = Path(f"/proc/{server.pid}/status").read_text()
    peaks = {name: int(kib) >> 10 for name, kib in re.findall(r"(Vm\w+):\s+(\d+)", status)}
    print(f"  memory    peak {peaks['VmHWM']} MiB resident, {peaks['VmPeak']} MiB of addresses")
    return [f"the peak is over {most_mib:g} MiB"] if peaks["VmHWM"] > most_mib else []


def stress(troupe: Troupe, options: argparse.Namespace, key_count: int) -> list[str]:
    """Gives the faults. The neighbour has the first key to itself."""
    keys = [f"key{number}" for number in range(key_count)]
    flags = ["--name=m", *(f"--api-key={key}" for key in keys)]
    duration_s = 60 * options.minutes / len(options.keys)
    print(f"{key_count} API keys, {duration_s:.0f} s, scale {options.scale:g}", flush=True)
    cap_bytes = int(options.cap_gib * 2**30)
    with server_start(troupe, options.model, *flags, cap_bytes=cap_bytes) as (server, port):
        neighbour = Neighbour(port, "key0")
        health, polite, outcomes = load_run(neighbour, keys[1:] or keys, options, duration_s)
        print(f"  /health   {health}\n  neighbour {polite}")
        print(f"  others    {dict(sorted(outcomes.items()))}")
        if server.poll() is not None:
            return [f"the server ended with {server.returncode}"]
        faults = [f"/health: {fault}" for fault in health.faults]
        faults += [f"the neighbour: {fault}" for fault in polite.faults]
        if max(health.seconds) > options.most_health_s:
            faults.append(f"/health took over {options.most_health_s:g} s")
        if outcomes["500"]:
            faults.append("some clients got the status 500")
        faults += memory_check(server, options.most_mib) + rest_await(neighbour)
        server.terminate()
        status = server.wait(PATIENCE_S)
        return faults + ([f"SIGTERM ended the server with {status}"] if status else [])


def main() -> None:
    parser = parser_new(__doc__)
    parser.add_argument("model")
    parser.add_argument("--minutes", type=float, default=10, help="over all the runs")
    parser.add_argument("--keys", type=int, nargs="+", default=[0, 4], help="a run for each count")
    parser.add_argument("--scale", type=float, default=1, help="multiplies sizes and counts")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cap-gib", type=float, default=4, help="of addresses; 0 for no cap")
    parser.add_argument("--most-health-s", type=float, default=1)
    parser.add_argument("--most-mib", type=float, default=2048, help="of resident memory")
    options, troupe = arguments_parse(parser)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    faults = Counter(fault for count in options.keys for fault in stress(troupe, options, count))
    for fault, times in faults.most_common(10):
        print(f"FAILED, {times} time(s): {fault}")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()

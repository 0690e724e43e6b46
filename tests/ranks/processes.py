"""Runs `troupe` as a leader or a worker, reads what it says, and sees what it leaves behind."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

from tests.conftest import sanitizers_read

# Without sanitizers, this ends well before the program's own timeouts would end a hang.
TIMEOUT_S = 120 if sanitizers_read() else 30
MARK = "TROUPE_TEST_CLUSTER"
# How the log names a rank, whatever it computes on.
DEVICE = r"(?:CPU|GPU \d+)"
CHILD = rf"rank 0 \(process \d+, {DEVICE}\)"
WORKER = rf"rank 1 \(host [^,]*, {DEVICE}\)"


def wait_for(condition, describe=lambda: ""):
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain\n{describe()}"
        time.sleep(0.005)
    return value


class Process:
    """Its output goes to files, so that it never waits for the test."""

    def __init__(self, command, folder, **options):
        folder.mkdir()
        self.folder = folder
        with open(folder / "out", "wb") as out, open(folder / "log", "wb") as log:
            self.popen = subprocess.Popen(
                [*map(str, command)],
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=log,
                cwd=folder,
                start_new_session=True,
                **options,
            )
        self.pid = self.popen.pid
        self.was_killed = False

    def signal(self, number):
        self.was_killed |= number == signal.SIGKILL
        self.popen.send_signal(number)

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    @property
    def replies(self):
        return [json.loads(line) for line in (self.folder / "out").read_text().split("\n")[:-1]]

    @property
    def stats(self):
        return json.loads((self.folder / "stats.json").read_text())

    def says(self, pattern, times=1):
        """Waits until the log has the pattern so many times, and gives the last of them."""
        return wait_for(lambda: re.findall(pattern, self.log)[times - 1 :], lambda: self.log)[0]

    def child(self, rank):
        return int(self.says(rf"rank {rank} \(process (\d+), {DEVICE}\) has started"))

    def own_child(self):
        """Of a worker."""
        return int(self.says(r"the rank is process (\d+)"))

    def is_ready(self):
        return self.says("KV pool")

    def ask(self, requests):
        self.popen.stdin.write("".join(json.dumps(line) + "\n" for line in requests).encode())
        self.popen.stdin.flush()

    def ends(self, status=0):
        self.popen.stdin.close()
        wait_for(lambda: self.popen.poll() is not None, lambda: self.log)
        assert self.popen.returncode == status, self.log
        return self

    def fails(self, pattern, status=1):
        """The last line is the error that it exits with."""
        error = self.ends(status).log.splitlines()[-1]
        assert re.search(pattern, error), self.log
        return error


class Cluster:
    """One test's processes. They and their children carry its folder in their environment."""

    def __init__(self, troupe, model, folder, port, device):
        self.troupe = troupe
        self.model = model
        self.folder = folder
        self.port = port
        self.address = f"127.0.0.1:{port}"
        self.device = device
        self.variables = {}
        self.processes = []

    def start(self, *command, key=None, **options):
        environment = os.environ | {MARK: str(self.folder), "HF_HUB_OFFLINE": "1"}
        environment.pop("TROUPE_CLUSTER_KEY", None)
        environment |= {"TROUPE_CLUSTER_KEY": key} if key else {}
        environment |= self.variables
        folder = self.folder / f"process-{len(self.processes)}"
        self.processes.append(Process(command, folder, env=environment, **options))
        return self.processes[-1]

    def run(self, command, *flags, model=None, under=(), **options):
        """A later flag wins, so a test can overrule these."""
        usual = ("--devices", self.device, "--threads", 1, "--verbose")
        model = model or self.model
        return self.start(*under, self.troupe, command, model, *usual, *flags, **options)

    def batch(self, *flags, **options):
        return self.run("batch", "--stats", "stats.json", *flags, **options)

    def leader(self, *flags, **options):
        """Of one child and one worker."""
        return self.batch("--tensor-parallel", 2, "--listen", self.address, *flags, **options)

    def worker(self, *flags, through=None, **options):
        return self.run("worker", "--leader", (through or self).address, *flags, **options)

    def living(self):
        mark = f"{MARK}={self.folder}".encode()
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                found += [int(path.parent.name)] if mark in path.read_bytes().split(b"\0") else []
        return found

    def close(self):
        """Gives the processes that were still there."""
        # A killed process cannot wait for its children, which leave when they notice.
        if any(process.was_killed for process in self.processes):
            with contextlib.suppress(AssertionError):
                wait_for(lambda: not self.living())
        left = self.living()
        for pid in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in self.processes:
            with contextlib.suppress(BrokenPipeError):
                process.popen.stdin.close()
            process.popen.wait()
        return left

"""The shell that runs a page's commands. It starts in a folder that looks like a built checkout,
has a home of its own, and keeps its variables and folder from each command to the next.

A command is changed only so that it runs on this machine alone: GPUs become CPU ranks, hosts become
loopback, and ports become free ones."""

import contextlib
import http.client
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.cli.conftest import FOREIGN_VARIABLES
from tests.conftest import ROOT
from tests.ranks.processes import TIMEOUT_S, wait_for

SHOWN = ("CMakeLists.txt", "README.md", "bench", "docs", "examples", "include", "scripts")


class Shell:
    def __init__(self, home, build_dir, models, reserve_port):
        """`models` has a folder for each placeholder, and a hub cache in `hub`."""
        self.home = home
        self.folder = home / "troupe"
        self.folder.mkdir()
        links = {name: ROOT / name for name in SHOWN} | {"build": build_dir}
        for name, target in (links | {path.name: path for path in models.glob("M*")}).items():
            (self.folder / name).symlink_to(target)
        (home / ".curlrc").write_text("fail\nsilent\nshow-error\n")
        (home / "state").touch()
        self.http_port, self.rank_port, store_port = (reserve_port() for _ in range(3))
        self.running = []
        foreign = (*FOREIGN_VARIABLES, "TROUPE_", "XDG_", "OPENAI_", "CURL_HOME", "DESTDIR")
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(foreign) and "PROXY" not in name.upper()
        } | {
            "HOME": str(home),
            "PATH": f"{build_dir}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HF_HUB_CACHE": str(models / "hub"),
            "HF_HUB_OFFLINE": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "PET_MASTER_PORT": str(store_port),  # torchrun's
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
        }

    def adapt(self, text):
        text = re.sub(r"(?<=--devices )[\d,]+", lambda gpus: re.sub(r"\d+", "cpu", gpus[0]), text)
        text = re.sub(r"[\w.]+:29400", f"127.0.0.1:{self.rank_port}", text)
        text = re.sub(r"(?<=--host )\S+", "127.0.0.1", text)
        text = text.replace("troupe serve", "troupe serve --port 8000")
        return re.sub(r"(?<=--port )8000|(?<=localhost:)8000", str(self.http_port), text)

    def begin(self, script, **options):
        return subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", f"set -a; source ~/state\n{script}"],
            cwd=self.folder,
            env=self.environment,
            start_new_session=True,
            **options,
        )

    def run(self, command):
        """Gives its stdout. Whatever reads the terminal finds one line there."""
        script = f"{command}\n{{ export -p; printf 'cd %q' \"$PWD\"; }} >~/state"
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.begin(script, **pipes) as process:
            try:
                out, err = process.communicate(b"Hello\n", timeout=4 * TIMEOUT_S)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == 0, f"{command}\n{(out + err).decode(errors='replace')}"
        return out.decode(errors="replace")

    def start(self, command):
        """As in another terminal."""
        with open(self.home / "log", "ab") as log:
            process = self.begin(
                f"exec {command}", stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.running.append(process)

    def log(self):
        return (self.home / "log").read_text(errors="replace")

    def is_ready(self):
        assert all(process.poll() is None for process in self.running), self.log()
        server = http.client.HTTPConnection("127.0.0.1", self.http_port)
        with contextlib.closing(server), contextlib.suppress(ConnectionError):
            server.request("GET", "/ready")
            return server.getresponse().status == 200

    def await_server(self):
        wait_for(self.is_ready, self.log)

    def stop(self):
        """Ctrl-C for the server. Its workers follow by themselves."""
        if self.running:
            self.running[0].send_signal(signal.SIGINT)
        statuses = [process.wait(TIMEOUT_S) for process in self.running]
        self.running = []
        return statuses

    def close(self):
        for process in self.running:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

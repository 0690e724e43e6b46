"""Ctrl-C ends every command, whatever it is doing, and leaves no process and no broken file.
Downloads, chats and a server's streams have such tests beside their others."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest

from tests.ranks.processes import Cluster, wait_for

FILES = ("--stats", "stats.json", "--trace", "trace.json")
TWO_RANKS = ("--devices", "cpu,cpu")
LONG = "x" * 30000
COMMANDS = {
    "run": (LONG, *TWO_RANKS, *FILES),
    "batch": ("../long.jsonl", *FILES),
    "bench": ("--input", 30000, *FILES),
    "serve": ("--port", 0, *TWO_RANKS, *FILES),
    "doctor": TWO_RANKS,
    "tokenize": (),
}


@pytest.fixture
def cluster(troupe, model, tmp_path):
    cluster = Cluster(troupe, model, tmp_path, None, "cpu")
    (tmp_path / "tmp").mkdir()
    (tmp_path / "long.jsonl").write_text(json.dumps({"prompt": LONG}))
    cluster.variables["TMPDIR"] = str(tmp_path / "tmp")
    yield cluster
    assert cluster.close() == []
    assert list((tmp_path / "tmp").iterdir()) == []


def catches_ctrl_c(process):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(caught, 16) >> (signal.SIGINT - 1) & 1


def interrupt(process):
    """As a terminal does."""
    os.killpg(process.pid, signal.SIGINT)


@pytest.mark.parametrize(
    ("command", "moment"),
    [(command, "starting") for command in ("batch", "serve", "tokenize")]
    + [(command, "loading") for command in ("run", "serve", "doctor")]
    + [(command, "working") for command in ("run", "batch", "bench")],
)
def test_ctrl_c_leaves_nothing_behind(cluster, command, moment):
    if command == "tokenize":
        process = cluster.start(cluster.troupe, command, cluster.model)
    else:
        process = cluster.run(command, *COMMANDS[command])
    out = process.folder / "out"
    wait_for(lambda: catches_ctrl_c(process))
    if moment == "loading":
        wait_for(lambda: len(cluster.living()) > 1 or "collective" in out.read_text())
    if moment == "working":
        process.is_ready()
        wait_for((process.folder / "stats.json").exists)
    interrupt(process)

    # On a busy machine, the signal may come after a server is up or the doctor is done.
    statuses = (130, 0) if command in ("serve", "doctor") else (130,)
    assert process.popen.wait() in statuses, process.log
    assert "error" not in process.log and "Sanitizer" not in process.log
    files = {path.name: json.loads(path.read_text()) for path in process.folder.glob("*.json")}
    assert moment != "working" or (files["trace.json"] and "steps" in files["stats.json"])


def test_a_second_ctrl_c_does_not_wait_for_a_frozen_rank_and_keeps_the_statistics(cluster):
    process = cluster.run("run", "Hi", "--raw", "--max-tokens", 30000, *TWO_RANKS, *FILES[:2])
    rank = process.child(1)
    wait_for((process.folder / "out").read_bytes)
    os.kill(rank, signal.SIGSTOP)
    interrupt(process)
    time.sleep(1.1)  # any sooner, and it is taken for the same one
    interrupt(process)
    assert process.popen.wait() == 130
    assert process.stats["output_tokens"] > 0
    wait_for(lambda: not cluster.living())

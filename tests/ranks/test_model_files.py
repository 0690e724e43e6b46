"""Whatever becomes of a model's files, every rank computes on the bytes that were opened."""

import contextlib
import json
import os
import shutil
import signal
import struct
from pathlib import Path

import pytest

from tests.ranks.conftest import on_each_device
from tests.ranks.processes import CHILD, WORKER, wait_for
from tests.ranks.streams import STREAMS, bits

WEIGHTS = "model.safetensors"
CHANGED = f"{WEIGHTS} changed after it was opened"
NOT_THE_SAME = "the weights are not those that the engine started with"


def flip_a_bit(folder, rank):
    """In that rank's half of a matrix, where no sample is taken, and with the mtime put back."""
    path = folder / WEIGHTS
    before = path.stat()
    with path.open("r+b") as file:
        (size,) = struct.unpack("<Q", file.read(8))
        start, end = json.loads(file.read(size))["model.layers.1.mlp.up_proj.weight"][
            "data_offsets"
        ]
        at = 8 + size + start + (end - start) * (1 + 2 * rank) // 4
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at)[0] ^ 1]), at)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def overwrite(folder):
    for path in folder.iterdir():
        with path.open("r+b") as file:
            file.write(b"\x3c" * path.stat().st_size)


def truncate(folder):
    for path in folder.iterdir():
        os.truncate(path, 0)


def replace(folder):
    """As a new release would: each file by a rename."""
    for path in list(folder.iterdir()):
        (folder / "new").write_text("another model's")
        (folder / "new").rename(path)


def rewrite(folder):
    """The same weights again, and another config, both in place."""
    (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes())
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 0.5}))


@pytest.fixture
def folder(cluster, model, tmp_path):
    cluster.model = shutil.copytree(model, tmp_path / "model")
    return cluster.model


def open_files(pid):
    names = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            names.append(link.readlink().name)
    return names


@on_each_device
def test_a_lone_rank_needs_its_files_no_more(cluster, folder):
    engine = cluster.batch()
    for times, change in enumerate([lambda _: None, overwrite, truncate, shutil.rmtree], 1):
        change(folder)
        engine.ask([stream | {"cache_salt": str(times)} for stream in STREAMS])
        wait_for(
            lambda times=times: len(engine.replies) == times * len(STREAMS), lambda: engine.log
        )
        assert WEIGHTS not in open_files(engine.pid)
    answers = bits(engine.ends().replies)
    assert answers == answers[: len(STREAMS)] * 4


@on_each_device
@pytest.mark.parametrize("change", [shutil.rmtree, replace, rewrite])
def test_restarted_children_load_what_was_opened(cluster, folder, undisturbed, change):
    leader, worker = cluster.leader(), cluster.worker()
    leader.is_ready()
    change(folder)
    for times, child in enumerate([leader.child(0), worker.own_child()], 1):
        os.kill(child, signal.SIGKILL)
        leader.says("the group has formed again", times)
    leader.ask(STREAMS)
    assert bits(leader.ends().replies) == undisturbed
    worker.ends()


@pytest.mark.parametrize(
    "change",
    [lambda folder: flip_a_bit(folder, 0), overwrite, truncate],
    ids=["one-bit", "overwritten", "truncated"],
)
def test_a_child_that_would_load_other_bytes_fails_the_engine(cluster, folder, change):
    leader = cluster.batch("--isolate")
    leader.is_ready()
    change(folder)
    os.kill(leader.child(0), signal.SIGKILL)
    leader.says(f"{CHILD}, while loading: .*{CHANGED}")
    leader.ask(STREAMS[:1])
    assert CHANGED in leader.ends(1).replies[0]["error"]["message"]


def test_a_worker_that_returns_with_one_other_bit_is_refused(cluster, folder, model, undisturbed):
    leader, worker = cluster.leader(model=model), cluster.worker()
    leader.is_ready()
    flip_a_bit(folder, 1)
    os.kill(worker.own_child(), signal.SIGKILL)
    worker.fails(f"{NOT_THE_SAME}: .*{CHANGED}")
    cluster.worker().fails(f"{NOT_THE_SAME}: {folder} has others")
    leader.says(f"{WORKER}, while loading: .*{NOT_THE_SAME}", 2)
    worker = cluster.worker(model=model)
    leader.ask(STREAMS)
    assert bits(leader.ends().replies) == undisturbed
    worker.ends()


@pytest.mark.parametrize(
    "flags", [(), ("--tensor-parallel", 1, "--replicas", 2)], ids=["shard", "replica"]
)
def test_a_worker_that_starts_with_one_other_bit_fails_the_open(cluster, folder, model, flags):
    flip_a_bit(folder, 1)
    leader, worker = cluster.leader(*flags, model=model), cluster.worker()
    cause = "rank 1: the worker's model has the leader's shape, but other weights"
    leader.fails(cause)
    worker.fails(f"the leader: {cause}")


def test_a_file_that_changes_before_the_ranks_load_fails_the_open(cluster, folder, model):
    leader = cluster.leader("--tensor-parallel", 3)
    leader.says("waiting on")
    flip_a_bit(folder, 0)
    workers = [cluster.worker("--join-timeout", 2, model=model) for _ in range(2)]
    leader.fails(CHANGED)
    for worker in workers:
        worker.ends(1)


def test_cpu_replicas_must_have_room_for_a_copy_each(cluster):
    """The share that is allowed holds one copy of these weights, and not two."""
    shape = Path(__file__).parents[2] / "bench" / "shapes" / "smollm2-135m"
    with open("/proc/meminfo") as meminfo:
        total_bytes = int(meminfo.readline().split()[1]) * 1024
    flags = ("--devices", "cpu,cpu", "--replicas", 2, "--random-weights")
    flags += ("--memory-fraction", 400e6 / total_bytes)
    cause = "2 CPU ranks, each with its own weights: out of memory: the model needs 513"
    cluster.batch(*flags, model=shape).fails(cause)
    doctor = cluster.run("doctor", *flags, model=shape).ends(1)
    assert cause in (doctor.folder / "out").read_text()

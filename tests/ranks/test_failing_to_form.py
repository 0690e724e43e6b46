"""A group that cannot form says why, once and soon. The cluster checks that nobody is left."""

import re
import shutil
import signal
import socket
import struct

import pytest

from tests.ranks.conftest import on_each_device
from tests.ranks.processes import TIMEOUT_S, WORKER
from tests.ranks.proxy import Frame, Kind
from tests.ranks.streams import STREAMS, bits

PHASE_WARM_UP = struct.pack("=I", 3)


@pytest.mark.parametrize(
    ("flags", "message", "status"),
    [
        (
            ("--devices", "cpu,cpu", "--tensor-parallel", 4),
            "--tensor-parallel is 4, but --devices lists 2. Lower it, list more devices, or wait",
            2,
        ),
        (("--devices", "cpu,9999"), "there is no GPU 9999", 1),
        (("--devices", "cpu,tpu"), 'a device is "tpu", but must be "cpu" or', 2),
        (("--devices", ",".join(["cpu"] * 7)), "6 attention heads, .* 6 ranks at most", 2),
        (("--tensor-parallel", 2, "--listen", "29400"), "must be HOST:PORT", 2),
    ],
    ids=["4-on-2", "no-such-gpu", "no-such-kind", "more-than-heads", "no-host"],
)
def test_a_bad_placement_is_refused_before_any_rank_starts(cluster, flags, message, status):
    leader = cluster.batch(*flags)
    leader.fails(message, status)
    assert "has started" not in leader.log


@pytest.mark.parametrize("side", ["leader", "worker"])
def test_a_key_must_be_long_enough_and_is_required_off_loopback(cluster, side):
    start = getattr(cluster, side)
    start(key="fifteen-byte-ke").fails("the cluster key must have 16 bytes or more", status=2)
    cluster.address = f"0.0.0.0:{cluster.port}"
    start().fails("not a loopback address, so the ranks need a shared key", status=2)


def test_a_port_that_is_taken_is_named(cluster):
    with socket.create_server(("127.0.0.1", cluster.port)):
        cluster.leader().fails(f"cannot listen on {cluster.address}: Address already in use")


def fails_once(leader, cause):
    leader.fails(f"error: {cause}")
    assert len(re.findall("error|warning", leader.log)) == 1, leader.log


@on_each_device
def test_a_rank_that_fails_to_load_is_the_one_cause(cluster):
    leader = cluster.leader("--tensor-parallel", 3)
    bystander = cluster.worker("--rank", 2)
    failing = cluster.worker("--rank", 1, "--memory-fraction", 1e-6)
    cause = "out of memory: the model needs .* Raise --memory-fraction"
    fails_once(leader, f"{WORKER}, while loading: .*{cause}")
    failing.fails(cause)
    bystander.fails(f"the leader: {WORKER}, while loading: .*{cause}")


def test_a_rank_that_fails_to_warm_up_is_the_one_cause(cluster, proxy):
    def pool_inflate(frame):
        if frame.kind == Kind.PREPARE and frame.body.startswith(PHASE_WARM_UP):
            frame.body = PHASE_WARM_UP + struct.pack("=2I", 1 << 30, 0) + frame.body[12:]
        return frame

    proxy.alter = pool_inflate
    leader, worker = cluster.leader(), cluster.worker(through=proxy)
    fails_once(leader, f"{WORKER}, while warming up: .*out of memory: the KV pool needs")
    worker.fails("out of memory: the KV pool needs")


@on_each_device
def test_a_rank_that_dies_while_warming_up_is_the_one_cause(cluster, proxy):
    def die(frame):
        if frame.kind == Kind.PREPARE and frame.body.startswith(PHASE_WARM_UP):
            worker.signal(signal.SIGKILL)
            return None
        return frame

    proxy.alter = die
    worker = cluster.worker(through=proxy)
    fails_once(cluster.leader(), f"{WORKER}, while warming up: the link closed")


def test_a_collective_that_never_returns_names_its_rank_and_tells_it(cluster, proxy):
    proxy.alter = lambda frame: None if frame.kind == Kind.PARTIAL_SUM else frame
    leader, worker = cluster.leader("--step-timeout", 3), cluster.worker(through=proxy)
    cause = "rank 1 did not finish testing the collective within 3 s"
    fails_once(leader, cause)
    worker.fails(f"the leader: {cause}")


def test_a_collective_that_damages_data_is_found_out(cluster, proxy):
    def damage(frame):
        is_sum = frame.kind == Kind.ALL_REDUCE
        return Frame(frame.kind, frame.tag, bytes(len(frame.body))) if is_sum else frame

    proxy.alter = damage
    leader, worker = cluster.leader(), cluster.worker(through=proxy)
    fails_once(leader, f"{WORKER}, while testing the collective: a test sum gave 0 in place of 3")
    worker.fails("a test sum gave 0")


def test_a_worker_on_another_kind_of_device_is_told(cluster, proxy):
    def device_rename(frame):
        if frame.kind == Kind.PREPARED:
            frame.body = frame.body.replace(b"a CPU with", b"a TPU with")
        return frame

    proxy.alter = device_rename
    leader, worker = cluster.leader(), cluster.worker(through=proxy)
    cause = "rank 1 computes on a TPU with .*, but rank 0 on a CPU with"
    fails_once(leader, cause)
    worker.fails(f"the leader: {cause}")


def test_workers_that_differ_are_told_how_and_the_leader_goes_on_waiting(
    cluster, checkpoint, model, tmp_path, undisturbed
):
    retrained = shutil.copytree(model, tmp_path / "retrained")
    weights = retrained / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + struct.pack("=f", 0.5))
    key = "the leader's own key"
    leader = cluster.leader(key=key)
    for flags, options, difference in [
        (
            (),
            {"model": checkpoint(num_hidden_layers=1)},
            r"the worker's model is .*\(1 layers .*, but the leader's is .*\(2 layers",
        ),
        ((), {"model": retrained}, "has the leader's shape, but other weights"),
        ((), {"model": checkpoint(rms_norm_eps=0.01)}, "config.json differs from the leader's"),
        (("--dtype", "half"), {}, "the worker's --dtype is float16, but the leader's is float32"),
        ((), {"key": "somebody else's key"}, "the worker's cluster key is not the leader's"),
        ((), {"key": None}, "the worker's cluster key is not the leader's"),
    ]:
        cluster.worker(*flags, **{"key": key} | options).fails(difference)
        leader.says(f"was refused: .*{difference}")
    worker = cluster.worker("--dtype", "float32", key=key)
    leader.ask(STREAMS)
    assert bits(leader.ends().replies) == undisturbed
    worker.ends()


def test_a_worker_refuses_a_leader_that_cannot_prove_the_key(cluster, proxy):
    def forge(frame):
        if frame.kind == Kind.PROOF:
            frame.body = bytes(32)
        return frame

    proxy.alter = forge
    leader = cluster.leader()
    cluster.worker(through=proxy).fails("it does not have this worker's cluster key")
    leader.fails(f"{WORKER}.*the link closed")


def test_a_worker_that_never_comes_is_named_with_its_command(cluster):
    cluster.leader("--tensor-parallel", 3, "--join-timeout", 0.3).fails(
        "ranks 1, 2 did not join within --join-timeout, 0.3 s. On each other host, run "
        f"`troupe worker MODEL --leader {cluster.address}`"
    )


def test_a_worker_that_only_came_to_be_refused_is_remembered(cluster):
    worker = cluster.worker(key="somebody else's key")
    worker.says("Trying again")
    cluster.leader("--join-timeout", 3).fails("rank 1 did not join .* Meanwhile .* cluster key")
    worker.fails("cluster key")


def test_a_leader_that_never_comes_is_named(cluster):
    cluster.worker("--join-timeout", 0.3).fails(
        f"no leader took this worker within --join-timeout, 0.3 s: {cluster.address}: Connection"
    )


def test_a_worker_knows_another_service_from_a_leader(cluster):
    with socket.create_server(("127.0.0.1", cluster.port)) as service:
        service.settimeout(TIMEOUT_S)
        worker = cluster.worker()
        with service.accept()[0] as connection:
            connection.sendall(b"SSH-2.0-Something\r\n")
            worker.fails("it does not speak Troupe's protocol")


def test_ctrl_c_ends_a_waiting_leader_and_the_workers_that_came(cluster):
    leader, worker = cluster.leader("--tensor-parallel", 3), cluster.worker()
    worker.says("joined")
    leader.signal(signal.SIGINT)
    leader.ends(130)
    worker.fails("the leader: loading was cancelled")


def test_ctrl_c_ends_a_waiting_worker(cluster):
    worker = cluster.worker()
    worker.says("Trying again")
    worker.signal(signal.SIGINT)
    worker.ends(130)


def test_ctrl_c_does_not_wait_for_a_leader_that_never_answers(cluster):
    with socket.create_server(("127.0.0.1", cluster.port)) as mute:
        mute.settimeout(TIMEOUT_S)
        worker = cluster.worker()
        with mute.accept()[0]:
            worker.signal(signal.SIGINT)
            assert "does not answer" not in worker.ends(130).log

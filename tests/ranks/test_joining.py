"""Workers join over TCP and compute what children would. Whoever else connects does no harm."""

import contextlib
import random
import socket
import struct

import pytest

from tests.ranks.conftest import on_each_device
from tests.ranks.processes import TIMEOUT_S
from tests.ranks.proxy import HEADER, Frame, Kind
from tests.ranks.streams import STREAMS, bits

KEY = "sixteen-byte-key"


def finish(leader, worker, undisturbed):
    assert bits(leader.ends().replies) == undisturbed
    assert leader.stats["group_restarts"] == 0
    assert "as rank 1 of 2" in worker.ends().log


@pytest.mark.parametrize("key", [None, KEY], ids=["no-key", "key"])
@pytest.mark.parametrize("first", ["leader", "worker"])
def test_either_side_may_start_first(cluster, undisturbed, first, key):
    if first == "leader":
        leader = cluster.leader(key=key)
        leader.says(f"waiting on {cluster.address} for 1 of 2 ranks")
        worker = cluster.worker(key=key)
    else:
        worker = cluster.worker(key=key)
        worker.says(f"{cluster.address}: Connection refused. Trying again")
        leader = cluster.leader(key=key)
    leader.ask(STREAMS)
    finish(leader, worker, undisturbed)
    assert worker.log.count("Connection refused") <= 1


def test_a_key_file_is_the_same_key_as_the_variable(cluster, undisturbed, tmp_path):
    (tmp_path / "key").write_text(KEY + "\n")
    leader = cluster.leader("--cluster-key-file", tmp_path / "key")
    leader.ask(STREAMS)
    finish(leader, cluster.worker(key=KEY), undisturbed)


def test_workers_take_the_ranks_that_they_ask_for(cluster, batch, model):
    leader = cluster.leader("--tensor-parallel", 3)
    cluster.worker("--rank", 3).fails(
        "rank 3 is not one that this leader, with 3 in all, waits for"
    )
    last = cluster.worker("--rank", 2)
    last.says("as rank 2 of 3")
    other = cluster.worker()
    leader.ask(STREAMS)
    assert bits(leader.ends().replies) == bits(batch(model, STREAMS, devices="cpu,cpu,cpu"))
    assert "as rank 1 of 3" in other.ends().log
    last.ends()


@on_each_device
def test_two_hosts_serve_one_model_and_need_a_key(cluster, hosts, undisturbed):
    a, b = hosts
    cluster.address = "10.0.0.1:29400"
    refusal = "10.0.0.1:29400 is not a loopback address, so the ranks need a shared key"
    cluster.leader(under=a).fails(refusal, status=2)
    cluster.worker(under=b).fails(refusal, status=2)
    leader = cluster.leader(under=a, key=KEY)
    leader.ask(STREAMS)
    finish(leader, cluster.worker(under=b, key=KEY), undisturbed)
    assert "has joined from 10.0.0.2" in leader.log


JUNK = {
    b"GET /health HTTP/1.1\r\n\r\n": "does not speak Troupe's protocol",
    random.Random(0).randbytes(3000): "does not speak Troupe's protocol",
    HEADER.pack(Kind.JOIN, 0, 2**32 - 1): "does not speak Troupe's protocol",
    bytes(Frame(Kind.PARTIAL_SUM, 0, bytes(64))): "does not speak Troupe's protocol",
    bytes(Frame(Kind.JOIN, 0, b"troupe\n\0" + struct.pack("=I", 999) + bytes(32))): "versions 999",
}


def junk_send(cluster, leader, stack):
    """Leaves more idle connections open than the leader has places for, one in mid-header."""

    def connect():
        address = ("127.0.0.1", cluster.port)
        return stack.enter_context(socket.create_connection(address, timeout=TIMEOUT_S))

    for junk, message_part in JUNK.items():
        before = leader.log.count(message_part)
        connect().sendall(junk)
        leader.says(f"a connection from 127.0.0.1 was refused: .*{message_part}", before + 1)
    for _ in range(40):
        idle = connect()
        assert HEADER.unpack(idle.recv(HEADER.size, socket.MSG_WAITALL))[0] == Kind.GREETING
    idle.sendall(b"\2\0\0")


def test_junk_on_the_port_does_not_harm_a_forming_group(cluster, undisturbed):
    leader = cluster.leader()
    leader.says("waiting on")
    with contextlib.ExitStack() as stack:
        junk_send(cluster, leader, stack)
        leader.ask(STREAMS)
        finish(leader, cluster.worker(), undisturbed)


def test_junk_on_the_port_does_not_harm_a_running_group(cluster, proxy, in_mid_stream, undisturbed):
    leader, worker = in_mid_stream()
    with contextlib.ExitStack() as stack:
        junk_send(cluster, leader, stack)
        proxy.release()
        finish(leader, worker, undisturbed)

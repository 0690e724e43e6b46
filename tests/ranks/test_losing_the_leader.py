"""No rank outlives its leader, and a leader that was only stopped loses nothing."""

import os
import signal
import socket
import threading
import time

from tests.ranks.processes import TIMEOUT_S, wait_for
from tests.ranks.proxy import Frame, Kind
from tests.ranks.streams import bits


def test_a_killed_leader_leaves_no_child(cluster):
    leader = cluster.batch("--devices", "cpu,cpu")
    leader.is_ready()
    assert sorted(cluster.living()) == sorted([leader.pid, leader.child(0), leader.child(1)])
    leader.signal(signal.SIGKILL)
    wait_for(lambda: cluster.living() == [])


def test_a_worker_leaves_long_before_the_recovery_window_if_the_port_is_closed(cluster):
    leader, worker = cluster.leader("--recovery-window", 600), cluster.worker()
    leader.is_ready()
    leader.signal(signal.SIGKILL)
    worker.fails(f"the leader is lost: {cluster.address}: Connection refused")
    assert "the leader: the link closed" in worker.log


def test_a_leader_that_is_killed_in_mid_stream_leaves_nobody(cluster, in_mid_stream):
    leader, worker = in_mid_stream("--recovery-window", 0.3)
    leader.signal(signal.SIGKILL)
    worker.fails("the leader is lost")
    wait_for(lambda: cluster.living() == [])


def test_a_frozen_leader_leaves_nobody(cluster, in_mid_stream):
    leader, worker = in_mid_stream("--rank-timeout", 2, "--recovery-window", 0.3)
    leader.signal(signal.SIGSTOP)
    worker.fails("the leader is lost: .*it does not answer")
    assert "the leader: silent for --rank-timeout, 2 s" in worker.log
    wait_for(lambda: cluster.living() == [leader.pid])
    leader.signal(signal.SIGKILL)
    leader.ends(-signal.SIGKILL)


def test_a_leader_that_is_stopped_alone_forms_its_group_again_and_knows_why_they_left(
    cluster, proxy, in_mid_stream, undisturbed
):
    leader, worker = in_mid_stream("--rank-timeout", 2)
    child = leader.child(0)
    leader.signal(signal.SIGSTOP)
    worker.says("Joining again")
    wait_for(lambda: child not in cluster.living())
    proxy.release()
    leader.signal(signal.SIGCONT)
    assert bits(leader.ends().replies) == undisturbed
    assert leader.stats["group_restarts"] == 1
    assert f"rank 0 (process {child}, CPU): it left: the leader: silent for" in leader.log
    worker.ends()


def test_time_in_which_every_process_is_stopped_counts_against_nobody(
    proxy, in_mid_stream, undisturbed
):
    leader, worker = in_mid_stream("--rank-timeout", 2, "--step-timeout", 3)
    ranks = [leader.child(0), worker.pid, worker.own_child()]
    # The leader goes last and comes back first, so that it wakes to silence.
    for pids, number, pause_s in [
        (ranks, signal.SIGSTOP, 0.05),
        ([leader.pid], signal.SIGSTOP, 3.2),
        ([leader.pid], signal.SIGCONT, 0.05),
        (ranks, signal.SIGCONT, 0),
    ]:
        for pid in pids:
            os.kill(pid, number)
        time.sleep(pause_s)
    proxy.release()
    assert bits(leader.ends().replies) == undisturbed
    assert leader.stats["group_restarts"] == 0, leader.log
    worker.ends()


def test_a_leader_that_closes_in_an_all_reduce_still_says_so_over_a_slow_link(cluster, proxy):
    has_stalled, may_flow = threading.Event(), threading.Event()

    def stall(kind, size):
        if kind == Kind.ALL_REDUCE and size > 100_000:
            has_stalled.set()
            may_flow.wait(TIMEOUT_S)

    def port_is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", cluster.port)) != 0

    proxy.before_body = stall
    proxy.receive_bytes = 16384
    leader = cluster.run("batch", "--tensor-parallel", 2, "--listen", cluster.address)
    worker = cluster.worker(through=proxy)
    leader.ask([{"prompt": [1] * 512, "max_tokens": 1}])
    assert has_stalled.wait(TIMEOUT_S)
    leader.signal(signal.SIGINT)
    wait_for(port_is_closed)
    # To a closed socket, this would bring a reset in place of what the leader had yet to send.
    proxy.deliver(Frame(Kind.HEARTBEAT, 0, bytes(16)), proxy.links[-1].leader, is_to_leader=True)
    may_flow.set()
    leader.ends(130)
    worker.ends()

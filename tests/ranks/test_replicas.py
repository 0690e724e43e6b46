"""Replicas share the requests, and take over each other's, and no bit shows it."""

import os
import re
import signal

import pytest

from tests.ranks.conftest import on_each_device
from tests.ranks.processes import CHILD, WORKER, wait_for
from tests.ranks.streams import STREAMS, TOKENS, bits

TWO = ("--tensor-parallel", 1, "--replicas", 2)


@pytest.fixture
def alone(batch, model, device):
    return bits(batch(model, STREAMS, devices=device))


@pytest.fixture
def half_way(cluster, proxy):
    """half_way(*flags) gives a leader and a worker, each a replica, with the worker's half held."""

    def start(*flags):
        proxy.hold_at_step = TOKENS // 2
        leader, worker = cluster.leader(*TWO, *flags), cluster.worker(through=proxy)
        leader.ask(STREAMS)
        wait_for(lambda: proxy.held, lambda: leader.log + worker.log)
        return leader, worker

    return start


@on_each_device
def test_two_replicas_of_two_ranks_give_the_bits_of_one(cluster, device, undisturbed):
    leader = cluster.batch("--devices", ",".join([device] * 4), "--replicas", 2)
    leader.ask(STREAMS)
    assert bits(leader.ends().replies) == undisturbed
    assert "on 2 replicas of 2 ranks" in leader.log
    assert leader.stats["replicas_ready"] == 2 and leader.stats["kv_blocks_held"] == 0


def test_both_replicas_take_a_share(half_way, proxy, alone):
    leader, worker = half_way()
    proxy.release()
    assert bits(leader.ends().replies) == alone
    assert TOKENS <= proxy.steps_done <= leader.stats["steps"] - TOKENS
    assert "as rank 1 of 2" in worker.ends().log


def test_a_conversation_stays_with_its_cache(cluster):
    """Each turn comes when all three are idle, so only the prefix can decide."""
    leader = cluster.batch("--devices", "cpu,cpu,cpu", "--replicas", 3)
    turns = [(talk, length) for length in (65, 129, 193) for talk in (1, 2)]
    for count, (talk, length) in enumerate(turns, 1):
        leader.ask([{"prompt": [talk] * length, "max_tokens": 1}])
        wait_for(lambda count=count: len(leader.replies) == count)
    usages = [reply["usage"]["prompt_tokens_details"] for reply in leader.ends().replies]
    assert [usage["cached_tokens"] for usage in usages] == [0, 0, 64, 64, 128, 128]


def test_a_full_replica_hands_its_queue_to_one_with_room(cluster):
    """Requests go to the replicas in turn, so one replica gets all the long ones."""
    leader = cluster.batch("--devices", "cpu,cpu", "--replicas", 2, "--max-batch", 1)
    leader.ask([STREAMS[0] | {"max_tokens": tokens} for tokens in [1500, 200] * 4])
    long = bits(leader.ends().replies[::2])
    assert len(set(long)) == 1 and leader.stats["moved_requests"] > 0


@on_each_device
@pytest.mark.parametrize("window_s", [60, 0])
def test_requests_move_off_a_lost_replica_without_waiting_for_it(half_way, alone, window_s):
    leader, worker = half_way("--recovery-window", window_s)
    worker.signal(signal.SIGKILL)
    assert bits(leader.ends().replies) == alone
    assert re.search(f"{WORKER}: the link closed", leader.log)
    assert leader.stats["moved_requests"] > 0 and leader.stats["recomputed_tokens"] > 0
    assert leader.stats["replicas_ready"] == 1


def test_a_replica_that_comes_back_takes_the_work_of_the_next_to_go(cluster, half_way, alone):
    leader, worker = half_way()
    worker.signal(signal.SIGKILL)
    worker = cluster.worker()
    leader.says("replica 1 has formed again")
    os.kill(leader.child(0), signal.SIGSTOP)
    leader.ask(STREAMS)
    os.kill(leader.child(0), signal.SIGKILL)
    leader.says(f"{CHILD}: .* for replica 0 to form")
    assert bits(leader.ends().replies) == alone * 2
    worker.ends()


def test_the_engine_fails_only_with_its_last_replica(cluster):
    leader, worker = cluster.leader(*TWO, "--recovery-window", 0), cluster.worker()
    leader.is_ready()
    worker.signal(signal.SIGKILL)
    leader.says("the link closed")
    leader.ask(STREAMS[:1])
    wait_for(lambda: leader.replies)
    os.kill(leader.child(0), signal.SIGKILL)
    leader.says("killed by signal 9")
    leader.ask(STREAMS[:1])
    served, failed = leader.ends(1).replies
    assert served["choices"] and re.search(f"{CHILD}: it was killed", failed["error"]["message"])


@pytest.mark.parametrize("window_s", [0, 0.2])
def test_a_replica_that_was_given_up_serves_again_when_its_worker_returns(cluster, alone, window_s):
    leader, worker = cluster.leader(*TWO, "--recovery-window", window_s), cluster.worker()
    leader.is_ready()
    worker.signal(signal.SIGKILL)
    leader.says("error: .*the link closed")
    worker = cluster.worker()
    leader.says("replica 1 has formed again")
    os.kill(leader.child(0), signal.SIGSTOP)
    leader.ask(STREAMS)
    os.kill(leader.child(0), signal.SIGKILL)
    assert bits(leader.ends().replies) == alone
    worker.ends()


def test_the_survivors_of_a_replica_that_was_given_up_wait_for_it(cluster):
    flags = ("--devices", "cpu,cpu", "--replicas", 2, "--recovery-window", 0.2)
    leader = cluster.leader(*flags)
    survivor, lost = cluster.worker("--rank", 2), cluster.worker("--rank", 3)
    leader.is_ready()
    lost.signal(signal.SIGKILL)
    leader.says("rank 3 did not come back")
    returned = cluster.worker()
    leader.says("replica 1 has formed again")
    leader.ends()
    assert survivor.ends().log.count("the rank is process") == 1
    returned.ends()


def test_a_replica_that_cannot_load_fails_the_start(cluster):
    leader = cluster.leader(*TWO)
    cluster.worker("--memory-fraction", 1e-6).fails("out of memory")
    leader.fails(f"{WORKER}, while loading: .*out of memory")


def test_replicas_that_would_draw_differently_are_refused(cluster, proxy):
    def report_alter(frame):
        frame.body = frame.body.replace(b"a CPU with", b"a TPU with")
        return frame

    proxy.alter = report_alter
    leader, worker = cluster.leader(*TWO), cluster.worker(through=proxy)
    leader.fails("rank 1 computes on a TPU with .*, but rank 0 on a CPU with")
    worker.fails("the leader: rank 1 computes on a TPU")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            "--replicas 2 --devices cpu",
            "--replicas 2 with --tensor-parallel 1 makes 2 ranks, but --devices lists 1",
        ),
        ("--replicas 2 --devices cpu,cpu,cpu", "makes 2 ranks, but --devices lists 3"),
        ("--replicas 33 --tensor-parallel 2", "33 replicas of 2 ranks are more than the most, 64"),
    ],
)
def test_ranks_that_do_not_divide_are_refused(cluster, flags, message):
    cluster.batch(*flags.split()).fails(message, status=2)

"""A rank that is lost in mid-stream costs no bit if it comes back, and is named if it does not."""

import os
import re
import signal
import time

import pytest

from tests.ranks.conftest import on_each_device
from tests.ranks.processes import CHILD, TIMEOUT_S, WORKER, wait_for
from tests.ranks.proxy import Kind
from tests.ranks.streams import STREAMS, TOKENS, bits

SILENT = "silent for --rank-timeout, 2 s: it is frozen, or the link is cut"


@pytest.fixture
def reported(figure):
    """reported(leader, cause, what) waits for the warning, and reports how long that took."""

    def wait(leader, cause, what):
        start = time.monotonic()
        leader.says(rf"{cause}\. Waiting up to 60 s for the group to form")
        figure(f"{what} was reported after {time.monotonic() - start:.3f} s")

    return wait


@pytest.fixture
def nothing_is_lost(undisturbed):
    def check(leader, worker, restarts=1):
        assert bits(leader.ends().replies) == undisturbed
        assert leader.stats["group_restarts"] == restarts, leader.log
        assert (leader.stats["recomputed_tokens"] > 0) == (restarts > 0)
        assert leader.log.count("Waiting up to") == restarts, leader.log
        worker.ends()

    return check


@on_each_device
def test_a_killed_child_is_started_again(in_mid_stream, proxy, reported, nothing_is_lost):
    leader, worker = in_mid_stream()
    os.kill(leader.child(0), signal.SIGKILL)
    reported(leader, f"{CHILD}: it was killed by signal 9", "a killed child")
    proxy.release()
    nothing_is_lost(leader, worker)
    assert worker.log.count("joined") == 1


@on_each_device
def test_a_killed_worker_may_be_started_again(cluster, in_mid_stream, reported, nothing_is_lost):
    leader, worker = in_mid_stream()
    worker.signal(signal.SIGKILL)
    reported(leader, f"{WORKER}: the link closed", "a killed worker")
    nothing_is_lost(leader, cluster.worker())
    assert leader.log.count("has started") == 1


@pytest.mark.parametrize(
    ("number", "cause"),
    [
        (signal.SIGKILL, "it was killed by signal 9"),
        (signal.SIGSTOP, SILENT),
    ],
    ids=["killed", "frozen"],
)
def test_a_worker_replaces_its_own_child(in_mid_stream, proxy, nothing_is_lost, number, cause):
    leader, worker = in_mid_stream("--rank-timeout", 2)
    os.kill(worker.own_child(), number)
    proxy.release()
    leader.says(f"{WORKER}: the rank's process: {cause}")
    nothing_is_lost(leader, worker)


@on_each_device
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_survivor_gets_out_of_an_all_reduce_and_keeps_its_weights(
    cluster, proxy, nothing_is_lost, number
):
    """Rank 1 goes just as a step reaches rank 0, which then waits for a part that never comes."""

    def kill_at_step(frame):
        if frame.kind == Kind.STEP and proxy.steps_done >= TOKENS // 2:
            proxy.alter = lambda frame: frame
            os.kill(worker.own_child(), number)
        return frame

    proxy.alter = kill_at_step
    leader, worker = cluster.leader("--rank-timeout", 2), cluster.worker(through=proxy)
    leader.ask(STREAMS)
    nothing_is_lost(leader, worker)
    assert leader.log.count("has started") == 1


def test_a_worker_replaces_a_child_that_dies_before_any_step(cluster, undisturbed):
    leader, worker = cluster.leader(), cluster.worker()
    leader.is_ready()
    os.kill(worker.own_child(), signal.SIGKILL)
    leader.says("the group has formed again")
    leader.ask(STREAMS)
    assert bits(leader.ends().replies) == undisturbed
    worker.ends()


def test_a_spare_worker_takes_the_rank_of_one_that_is_stopped(
    cluster, proxy, in_mid_stream, nothing_is_lost
):
    leader, worker = in_mid_stream()
    spare = cluster.worker()
    spare.says("the leader has a worker for every rank already. Trying again")
    worker.signal(signal.SIGINT)
    worker.ends(130)
    leader.says(f"{WORKER}: the worker was stopped")
    nothing_is_lost(leader, spare)


@on_each_device
def test_a_frozen_child_is_replaced(in_mid_stream, proxy, reported, nothing_is_lost):
    leader, worker = in_mid_stream("--rank-timeout", 2)
    os.kill(leader.child(0), signal.SIGSTOP)
    reported(leader, f"{CHILD}: {SILENT}", "with --rank-timeout 2, a frozen child")
    proxy.release()
    nothing_is_lost(leader, worker)


@on_each_device
def test_a_frozen_worker_joins_again_when_it_wakes(in_mid_stream, proxy, reported, nothing_is_lost):
    leader, worker = in_mid_stream("--rank-timeout", 2)
    worker.signal(signal.SIGSTOP)
    reported(leader, f"{WORKER}: {SILENT}", "with --rank-timeout 2, a frozen worker")
    proxy.release()
    worker.signal(signal.SIGCONT)
    nothing_is_lost(leader, worker)


@on_each_device
def test_a_link_that_closes_is_made_again(in_mid_stream, proxy, nothing_is_lost):
    leader, worker = in_mid_stream()
    proxy.links[-1].cut()
    proxy.release()
    leader.says(f"{WORKER}: the link closed")
    worker.says("the leader: the link closed. Joining again")
    nothing_is_lost(leader, worker)


@on_each_device
def test_a_link_that_goes_silent_is_made_again(in_mid_stream, proxy, nothing_is_lost):
    leader, worker = in_mid_stream("--rank-timeout", 2)
    proxy.links[-1].is_silent = True
    proxy.release()
    leader.says(f"{WORKER}: {SILENT}")
    worker.says(f"the leader: {SILENT}. Joining again")
    nothing_is_lost(leader, worker)


def test_a_worker_that_fails_to_load_on_its_return_can_be_replaced(
    cluster, in_mid_stream, undisturbed
):
    leader, worker = in_mid_stream()
    worker.signal(signal.SIGKILL)
    cluster.worker("--memory-fraction", 1e-6).fails("out of memory")
    leader.says(rf"{WORKER}, while loading: .* Raise --memory-fraction\. Waiting up to")
    worker = cluster.worker()
    assert bits(leader.ends().replies) == undisturbed
    worker.ends()


@on_each_device
def test_an_isolated_rank_that_dies_while_idle_takes_its_cache_with_it(cluster):
    leader = cluster.batch("--isolate", "--block-size", 4)
    leader.ask(STREAMS)
    wait_for(lambda: len(leader.replies) == len(STREAMS))
    os.kill(leader.child(0), signal.SIGKILL)
    leader.says("it was killed by signal 9")
    leader.ask(STREAMS)
    both = bits(leader.ends().replies)
    assert both == both[: len(STREAMS)] * 2
    assert leader.stats["group_restarts"] == 1


def errors_of(leader):
    """The one message that every request ended with, less its line number."""
    messages = [reply["error"]["message"].split(": ", 1)[1] for reply in leader.ends(1).replies]
    assert len(messages) == len(STREAMS) and len(set(messages)) == 1, messages
    return messages[0]


def test_without_a_return_each_request_ends_with_the_cause(in_mid_stream):
    leader, worker = in_mid_stream("--recovery-window", 0.3)
    worker.signal(signal.SIGKILL)
    cause = f"{WORKER}: the link closed. Then rank 1 did not come back within --recovery-window"
    assert re.fullmatch(f"{cause}, 0.3 s", errors_of(leader))


def test_with_no_recovery_window_the_other_ranks_are_told_the_cause(in_mid_stream):
    leader, worker = in_mid_stream("--recovery-window", 0)
    os.kill(leader.child(0), signal.SIGKILL)
    cause = f"{CHILD}: it was killed by signal 9"
    assert re.fullmatch(cause, errors_of(leader))
    worker.fails(f"the leader: {cause}")


def test_a_request_times_out_while_a_rank_is_missing(cluster):
    leader, worker = cluster.leader(), cluster.worker()
    leader.is_ready()
    worker.signal(signal.SIGKILL)
    leader.says("Waiting up to")
    leader.ask([STREAMS[0] | {"timeout": 0.01}])
    assert "the request ran out of time" in leader.ends(1).replies[0]["error"]["message"]


def test_an_all_reduce_that_never_returns_is_blamed_on_the_rank_whose_part_is_missing(
    in_mid_stream, proxy
):
    leader, worker = in_mid_stream("--step-timeout", 3, "--recovery-window", 0)
    proxy.alter = lambda frame: None if frame.kind in (Kind.PARTIAL_SUM, Kind.ALL_REDUCE) else frame
    proxy.release()
    cause = "rank 1 did not finish a step within --step-timeout, 3 s"
    assert errors_of(leader) == cause
    worker.fails(f"the leader: {cause}")


def test_an_all_reduce_that_is_lost_once_costs_no_rank(in_mid_stream, proxy, nothing_is_lost):
    leader, worker = in_mid_stream("--step-timeout", 3)
    proxy.alter = lambda frame: None if frame.kind == Kind.ALL_REDUCE and frame.tag == 0 else frame
    proxy.release()
    nothing_is_lost(leader, worker)
    assert leader.log.count("has started") == leader.log.count("has joined") == 1


def test_when_every_step_loses_a_rank_each_request_ends_with_the_cause(cluster, proxy):
    def cut_each_step(frame):
        if frame.kind == Kind.STEP_DONE:
            proxy.links[-1].cut()
        return frame

    proxy.alter = cut_each_step
    leader = cluster.leader()
    worker = cluster.worker(through=proxy)
    leader.ask(STREAMS)
    replies = leader.ends(1).replies
    cause = (
        rf"a rank was lost \d times in a row while it ran this request: {WORKER}: the link closed"
    )
    assert len(replies) == len(STREAMS)
    assert all(re.search(f"{cause}$", reply["error"]["message"]) for reply in replies)
    assert leader.stats["output_tokens"] < TOKENS
    # If the worker joined again before the leader closed, it was dismissed and is exiting already.
    worker.signal(signal.SIGINT)
    assert worker.popen.wait(TIMEOUT_S) in (0, 130), worker.log


def test_a_request_that_kills_its_rank_fails_alone(cluster, nccl, undisturbed):
    nccl("lethal_prompt")
    leader = cluster.batch("--devices", "0,0")
    leader.ask([*STREAMS[:4], STREAMS[0] | {"prompt": [330, 1, 2]}, *STREAMS[4:]])
    replies = leader.ends(1).replies
    message = replies.pop(4)["error"]["message"]
    assert re.search("lost 4 times in a row while it ran this request: .* signal 9", message)
    assert bits(replies) == undisturbed


@pytest.mark.parametrize("replicas", [1, 2])
def test_many_requests_that_kill_ranks_fail_no_other_and_end_no_engine(
    cluster, nccl, batch, model, replicas
):
    nccl("lethal_prompt")
    leader = cluster.batch(
        "--devices", ",".join("0" * replicas), "--replicas", replicas, "--isolate"
    )
    killers = [{"prompt": [330, *range(30)], "max_tokens": 1}] * 12
    alone = bits(batch(model, STREAMS[:2]))
    leader.ask([*killers, STREAMS[0]])
    wait_for(lambda: len(leader.replies) == len(killers) + 1, lambda: leader.log)
    leader.ask([STREAMS[1]])
    replies = leader.ends(1).replies
    assert all("while it ran this request" in it["error"]["message"] for it in replies[:-2])
    assert bits(replies[-2:]) == alone


def test_a_group_that_is_lost_again_and_again_while_idle_is_given_up(cluster, proxy):
    leader, worker = cluster.leader(), cluster.worker(through=proxy)
    leader.is_ready()
    for losses in range(8):
        proxy.links[-1].cut()
        wait_for(lambda losses=losses: leader.log.count("has formed again") > losses)
    proxy.links[-1].cut()
    cause = f"the group was lost 9 times in a row, and is given up: {WORKER}: the link closed"
    leader.says(cause)
    leader.ask(STREAMS)
    assert re.fullmatch(f"the engine has failed .*: {cause}", errors_of(leader))
    worker.signal(signal.SIGINT)
    worker.ends(130)

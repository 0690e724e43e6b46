"""A frame that is authentic but wrong must not reach a history, or a running NCCL."""

import os
import signal
import struct

import pytest

from tests.ranks.cipher import replaced
from tests.ranks.processes import WORKER
from tests.ranks.proxy import Frame, Kind
from tests.ranks.streams import STREAMS, bits

VOCABULARY = 331
PLAN_TOKEN_REJECTED = -3
TOKEN = slice(0, 4)  # of a step's first result
FIRST_TOP_TOKEN = slice(8, 12)
SHARES_GPU = slice(28, 32)  # of a PREPARE


def with_number(frame, place, number):
    return Frame(frame.kind, frame.tag, replaced(frame.body, place, struct.pack("=i", number)))


@pytest.mark.parametrize(
    ("place", "token"),
    [(TOKEN, VOCABULARY), (TOKEN, PLAN_TOKEN_REJECTED), (FIRST_TOP_TOKEN, VOCABULARY)],
    ids=["unknown-token", "rejected-without-a-draft", "unknown-top-token"],
)
def test_an_impossible_result_loses_its_rank_and_costs_no_bit(
    cluster, proxy, batch, model, place, token
):
    def spoil_once(frame):
        if frame.kind != Kind.STEP_DONE:
            return frame
        proxy.alter = lambda frame: frame
        return with_number(frame, place, token)

    requests = [STREAMS[0] | {"logprobs": 2}]
    proxy.alter = spoil_once
    leader, worker = cluster.leader(), cluster.worker(through=proxy)
    leader.ask(requests)
    replies = leader.ends().replies
    leader.says(f"{WORKER}: it sent a result that its step cannot have")
    assert bits(replies) == bits(batch(model, requests, "--threads", 1, devices="cpu,cpu"))
    assert leader.stats["group_restarts"] == 1
    worker.ends()


def test_a_rank_leaves_its_environment_alone_once_nccl_has_started(cluster, proxy, nccl):
    nccl()
    leader, worker = cluster.leader(), cluster.worker("--devices", 1, through=proxy)
    leader.is_ready()
    proxy.alter = lambda frame: (
        with_number(frame, SHARES_GPU, 1) if frame.kind == Kind.PREPARE else frame
    )
    os.kill(leader.child(0), signal.SIGKILL)
    leader.says("the group has formed again")
    leader.ends()
    assert worker.ends().log.count("NCCL reads NCCL_NVLS_ENABLE") == 2
    assert "NCCL_HOSTID" not in worker.log

"""Ranks verify drafts alike, and one that is lost among them costs no bit."""

import json
import os
import signal

from tests.ranks.conftest import on_each_device
from tests.ranks.processes import wait_for
from tests.ranks.streams import STREAMS, bits

# Each mostly says one token, so that drafts are often right and often wrong.
BIASED = {"max_tokens": 100, "logit_bias": {"300": 14, "301": 11}, "frequency_penalty": 0.01}
REQUESTS = [stream | BIASED for stream in STREAMS[:3]]
DRAFTING = ("--speculate", 4)


@on_each_device
def test_a_rank_lost_among_drafts_costs_no_bit(batch, cluster, proxy, model, device):
    plain = bits(batch(model, REQUESTS, "--threads", 1, devices=f"{device},{device}"))
    proxy.hold_at_step = 20
    leader = cluster.leader(*DRAFTING)
    leader.says("waiting on")
    worker = cluster.worker(through=proxy)
    leader.ask(REQUESTS)
    wait_for(lambda: proxy.held, lambda: leader.log + worker.log)
    os.kill(leader.child(0), signal.SIGKILL)
    leader.says("Waiting up to")
    proxy.release()
    assert bits(leader.ends().replies) == plain
    worker.ends()
    assert leader.stats["group_restarts"] == 1
    assert 0 < leader.stats["draft_tokens_accepted"] < leader.stats["draft_tokens"]


def test_replicas_draft_and_change_no_bit(batch, model, tmp_path):
    path = tmp_path / "stats.json"
    flags = ("--threads", 1, "--replicas", 2, "--stats", path, *DRAFTING)
    drafted = batch(model, REQUESTS, *flags, devices="cpu,cpu")
    assert bits(drafted) == bits(batch(model, REQUESTS))
    assert json.loads(path.read_text())["draft_tokens_accepted"] > 0

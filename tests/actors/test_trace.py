"""--trace records what really happened, in a form that a viewer can join up."""

import json
import signal
from collections import Counter
from xml.etree import ElementTree

import pytest

from scripts import draw_preemption
from tests.ranks.conftest import cluster, proxy  # noqa: F401
from tests.ranks.processes import wait_for


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = sizes | {"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 64}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def full_pool_record(batch, model, folder, *flags):
    request = {"prompt": [1, 2, 3], "max_tokens": 120, "n": 3, "ignore_eos": True}
    trace, stats = folder / "trace.json", folder / "stats.json"
    flags += ("--random-weights", "--kv-blocks", 8, "--trace", trace, "--stats", stats)
    batch(model, [request] * 2, *flags)
    return json.loads(trace.read_text()), json.loads(stats.read_text())


@pytest.fixture(scope="module")
def recording(batch, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace")
    return full_pool_record(batch, model, folder, "--swap-memory", "1M", "--preempt", "swap")


def resumptions(events):
    """Counts the RECOMPUTE and SWAP_IN messages by name and reason. Each must have a reply."""
    sent = [e for e in events if e.get("flow_out")]
    resumes = [e for e in sent if e["name"] in ("RECOMPUTE", "SWAP_IN")]
    replies = [e for e in sent if e["name"] == "RESUMED"]
    assert [e["args"]["request"] for e in resumes] == [e["args"]["request"] for e in replies]
    return Counter((e["name"], e["args"]["reason"]) for e in resumes)


def test_each_actor_has_a_track_whose_slices_do_not_overlap(recording):
    events, _ = recording
    tracks = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    actors = {"tokenizer", "scheduler", "KV manager", "coordinator", "executor 0", "detokenizer"}
    assert set(tracks) == actors | {"grammar actor", "tokenize worker", "device 0"}
    for name, track in tracks.items():
        slices = [e for e in events if e["ph"] == "X" and e["tid"] == track]
        # No request here is long, or asks for structure.
        assert bool(slices) == (name not in ("grammar actor", "tokenize worker"))
        for earlier, later in zip(slices, slices[1:], strict=False):
            assert round(earlier["ts"] + earlier["dur"], 3) <= later["ts"]


def test_each_arrow_joins_one_sending_to_its_later_arrival(recording):
    events, stats = recording
    sent = [e for e in events if e.get("flow_out")]
    by_arrow = {e["bind_id"]: e for e in sent}
    arrivals = [e for e in events if e.get("flow_in")]
    assert len(by_arrow) == len(sent) and len(arrivals) > 8 * stats["steps"] - 8
    for arrival in arrivals:
        start = by_arrow[arrival["bind_id"]]
        assert (start["name"], start["args"]) == (arrival["name"], arrival["args"])
        assert start["ts"] <= arrival["ts"] and start["tid"] != arrival["tid"]

    counts = Counter(e["name"] for e in sent)
    assert counts["PREEMPT"] == counts["PREEMPTED"] == stats["preemptions"] > 0
    assert sum(e["name"] == "step" for e in events) == counts["TOKENS"] == stats["steps"]


def test_counters_follow_blocks_and_ring_depth(recording):
    events, _ = recording

    def values(name):
        return [e["args"]["value"] for e in events if e["ph"] == "C" and e["name"] == name]

    assert max(values("KV blocks held")) == 8 and values("KV blocks held")[-1] == 0
    assert max(values("swap blocks held")) > 0
    assert set(values("scheduler to KV manager")) == {0, 1}


def test_a_swapped_sequence_resumes_through_swap_in(recording):
    events, stats = recording
    assert resumptions(events) == {("SWAP_IN", "preempted"): stats["preemptions"]}
    assert stats["recomputed_tokens"] == 0


def test_a_preempted_sequence_resumes_through_recompute(batch, model, tmp_path):
    events, stats = full_pool_record(batch, model, tmp_path)
    assert resumptions(events) == {("RECOMPUTE", "preempted"): stats["preemptions"]}
    assert stats["recomputed_tokens"] > 0


@pytest.mark.parametrize(("replicas", "reason"), [(1, "rank lost"), (2, "moved")])
def test_a_lost_rank_is_followed_by_recompute(cluster, proxy, replicas, reason):  # noqa: F811
    """The worker is one of two ranks, or else one of two replicas."""
    layout = ("--tensor-parallel", 2 // replicas, "--replicas", replicas)
    leader = cluster.leader(*layout, "--random-weights", "--trace", "trace.json")
    leader.says("waiting on")
    proxy.hold_at_step = 10
    worker = cluster.worker("--random-weights", through=proxy)
    leader.ask([{"prompt": [1, 2, 3], "max_tokens": 100, "ignore_eos": True}] * 2)
    wait_for(lambda: proxy.held, lambda: leader.log + worker.log)
    worker.signal(signal.SIGKILL)
    workers = [cluster.worker("--random-weights")] if replicas == 1 else []
    for process in (leader, *workers):
        process.ends()

    events = json.loads((leader.folder / "trace.json").read_text())
    assert resumptions(events) == {("RECOMPUTE", reason): 2 // replicas}
    assert leader.stats["recomputed_tokens"] > 0


def test_a_preemption_and_its_resumption_can_be_drawn_from_it(recording):
    picture = ElementTree.fromstring(draw_preemption.draw(recording[0]))
    words = [word.split()[0] for word in picture.itertext() if word.strip()]
    story = ["DENIED", "PREEMPT", "PREEMPTED", "RESUMABLE", "SWAP_IN", "RESUMED"]
    assert sorted(story, key=words.index) == story

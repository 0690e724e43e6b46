"""--trace records what really happened, in a form that a viewer can join up."""

import json
from collections import Counter
from xml.etree import ElementTree

import pytest

from scripts import draw_preemption


@pytest.fixture(scope="module")
def recording(batch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = sizes | {"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 64}
    (folder / "config.json").write_text(json.dumps(config))
    request = {"prompt": [1, 2, 3], "max_tokens": 120, "n": 3, "ignore_eos": True}
    trace, stats = folder / "trace.json", folder / "stats.json"
    flags = ("--random-weights", "--kv-blocks", 8, "--swap-memory", "1M", "--preempt", "swap")
    batch(folder, [request] * 2, *flags, "--trace", trace, "--stats", stats)
    return json.loads(trace.read_text()), json.loads(stats.read_text())


def test_each_actor_has_a_track_whose_slices_do_not_overlap(recording):
    events, _ = recording
    tracks = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    actors = {"tokenizer", "scheduler", "KV manager", "coordinator", "executor 0", "detokenizer"}
    assert set(tracks) == actors | {"grammar actor", "tokenizer worker", "device 0"}
    for name, track in tracks.items():
        slices = [e for e in events if e["ph"] == "X" and e["tid"] == track]
        # No request here is long, or asks for structure.
        assert bool(slices) == (name not in ("grammar actor", "tokenizer worker"))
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


def test_a_preemption_can_be_drawn_from_it(recording):
    picture = ElementTree.fromstring(draw_preemption.draw(recording[0]))
    words = [word.split()[0] for word in picture.itertext() if word.strip()]
    assert words.index("DENIED") < words.index("PREEMPT") < words.index("PREEMPTED")

"""The leader's --model-config reaches every rank."""

import json
import shutil

import pytest

from tests.ranks.streams import STREAMS, bits

SCALING = {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}
OVERRIDES = ["--model-config", json.dumps(SCALING)]


@pytest.fixture
def scaled(batch, model, tmp_path):
    edited = shutil.copytree(model, tmp_path / "edited")
    config = json.loads((edited / "config.json").read_text())
    theta = config.pop("rope_parameters", config)["rope_theta"]
    (edited / "config.json").write_text(json.dumps(config | SCALING | {"rope_theta": theta}))
    return bits(batch(edited, STREAMS, devices="cpu,cpu"))


def test_a_child_and_a_worker_compute_what_an_edited_config_gives(cluster, scaled, undisturbed):
    leader = cluster.leader(*OVERRIDES)
    worker = cluster.worker()
    leader.ask(STREAMS)
    assert bits(leader.ends().replies) == scaled != undisturbed
    assert "which now applies here too" in worker.ends().log


def test_the_overrides_of_a_worker_give_way_to_those_of_its_leader(cluster, undisturbed):
    leader = cluster.leader()
    worker = cluster.worker(*OVERRIDES)
    leader.ask(STREAMS)
    assert bits(leader.ends().replies) == undisturbed
    worker.ends()

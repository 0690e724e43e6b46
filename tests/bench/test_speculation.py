"""The benchmark of speculation drafts in the work that should, and only there."""

import json
import re

from tests.bench.test_scripts import TINY, script


def test_every_step_verifies_in_one_work_and_none_in_the_other(troupe, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    flags = ["--random-weights", "--troupe", troupe, "--devices", "cpu", "--runs", 1]
    output = script("speculation", tmp_path, "--input", 40, "--output", 101, *flags).stdout
    assert re.findall(r"(\w+), 40 in: 101 steps become (\d+), with (\d+) of (\d+)", output) == [
        ("random", "101", "0", "0"),
        ("verify", "21", "80", "80"),
    ]

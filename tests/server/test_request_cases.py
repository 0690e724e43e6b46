"""Requests from real clients, and model output that is easy to misread, from public reports."""

import os
import subprocess
import sys

import pytest


def test_every_case_holds(troupe, test_data):
    folder = test_data.parent / "cases"
    cases = sorted(folder.glob("requests/*.json"))
    if not cases:
        pytest.skip(f"{folder} has no cases of requests")
    variables = os.environ | {"TROUPE": str(troupe), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, folder / "replay.py", *cases]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{len(cases)} of {len(cases)} hold" in done.stdout

"""bench/perplexity.py gives the perplexity that transformers does, and sees devices differ."""

import math
import re

import pytest

from bench.perplexity import change_between
from tests.bench.test_scripts import script

TEXT = "Tom had a red ball. One day it rolled into the pond, and a kind duck brought it back. " * 3
LINE = re.compile(r"^(\S+) +(16-bit|FP8 weights|FP8 KV|both) +([\d.]+)", re.MULTILINE)


@pytest.fixture
def model(test_data):
    return test_data / "models/stories-wide"


@pytest.fixture
def measure(troupe, model):
    def run(*arguments, status=0):
        small = ["--troupe", troupe, "--threads", 1, "--windows", 2, "--length", 32]
        return script("perplexity", model, *arguments, *small, status=status)

    return run


def test_the_figure_is_that_of_transformers_and_each_format_moves_it(measure, model, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    (tmp_path / "text").write_text(TEXT)
    output = measure(tmp_path / "text", "--kernels", "portable").stdout
    figures = [float(figure) for _, _, figure in LINE.findall(output)]
    start, *ids = AutoTokenizer.from_pretrained(model)(TEXT).input_ids
    windows = torch.tensor([[start, *ids[:31]], [start, *ids[31:62]]])
    reference = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    assert figures[0] == pytest.approx(reference(windows, labels=windows).loss.exp().item(), 1e-4)
    assert len(set(figures)) == 4


def test_devices_that_differ_fail_the_check(measure):
    assert len(LINE.findall(measure("--devices", "cpu", "cpu", "--tolerance", 0).stdout)) == 8
    # Each of two ranks rounds its own half of a row.
    done = measure("--devices", "cpu", "cpu,cpu", "--tolerance", 0, status=1)
    assert "differ by over 0%" in done.stderr


@pytest.mark.parametrize(("name", "reason"), [("short", "two windows"), ("none", "No such file")])
def test_a_text_that_will_not_do_is_named(measure, tmp_path, name, reason):
    (tmp_path / "short").write_text("Tom ran.")
    [line] = measure(tmp_path / name, status=1).stderr.splitlines()
    assert str(tmp_path / name) in line
    assert reason in line


def test_the_error_is_taken_over_windows():
    change = change_between([[1.1, 1.1], [0.7, 0.7]], [[1, 1], [1, 1]])
    assert change.share == pytest.approx(math.expm1(-0.1))
    assert change.error == pytest.approx(0.2 * math.exp(-0.1))
    assert change.distance == pytest.approx(0.2)

"""Fixtures for comparing Troupe with transformers, and the table of figures that ends a run."""

import json
import shutil
import subprocess

import pytest


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def devices(request):
    """Runs a test on each back end."""
    return request.getfixturevalue("gpu") if request.param == "gpu" else "cpu"


@pytest.fixture
def figure(record_property):
    """figure(text) reports a measurement, whether the test then passes or fails."""
    return lambda text: record_property("figure", text)


@pytest.fixture(scope="session")
def shaped_model(pytestconfig, tmp_path_factory):
    """shaped_model(name, devices) writes, once, a checkpoint with the layers of a real model."""
    from tests.oracle import checkpoints

    parent = tmp_path_factory.mktemp("shapes")

    def write(name, devices):
        folder = parent / f"{name}-{devices}"
        if not folder.exists():
            shape, changes = checkpoints.SHAPES[name]
            path = pytestconfig.rootpath / "bench/shapes" / shape / "config.json"
            settings = json.loads(path.read_text()) | checkpoints.SHALLOW | changes
            if devices == "cpu":
                settings = checkpoints.shrink(settings)
            checkpoints.write(folder, settings, devices=devices)
        return folder

    yield write
    shutil.rmtree(parent)  # gigabytes, which pytest would keep


@pytest.fixture
def refusal(troupe, folder, figure):
    """Runs the module's `folder`, expects one error and no answer, and gives that error."""

    def run(*flags, prompt="Hello", devices="cpu"):
        done = subprocess.run(
            [troupe, "run", folder, prompt, "--devices", devices, *flags],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        errors = [line for line in done.stderr.splitlines() if "error:" in line]
        assert len(errors) == 1, done.stderr
        figure(errors[0].replace(str(folder), "MODEL"))
        return errors[0]

    return run


def pytest_terminal_summary(terminalreporter):
    lines = [
        f"{report.nodeid.split('::')[-1]}: {value}"
        for outcome in ("passed", "failed")
        for report in terminalreporter.getreports(outcome)
        for name, value in report.user_properties
        if name == "figure"
    ]
    if lines:
        terminalreporter.section("measured")
        terminalreporter.line("\n".join(lines))

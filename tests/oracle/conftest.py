"""Fixtures for comparing Troupe with transformers."""

import gc
import subprocess

import pytest


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def devices(request):
    """Runs a test on each back end."""
    return request.getfixturevalue("gpu") if request.param == "gpu" else "cpu"


@pytest.fixture(scope="session")
def shaped_model(shared_folder):
    """shaped_model(name, devices) writes, once, a checkpoint with the layers of a real model."""
    from tests.oracle import checkpoints, shapes

    def write(name, devices):
        settings = shapes.settings_of(name, devices)
        return shared_folder(
            f"{name} on {devices}", lambda folder: checkpoints.write(folder, settings, devices)
        )

    return write


@pytest.fixture(autouse=True)
def gpu_memory_release():
    """PyTorch would keep gigabytes of a GPU that other tests are using."""
    yield
    import torch

    if torch.cuda.memory_allocated():
        gc.collect()
    torch.cuda.empty_cache()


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

"""Fixtures for every Python test: the built program, the models to run it on, and a GPU."""

import ctypes
import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture, marker in (("gpu", "gpu"), ("default_model", "hub")):
            if fixture in item.fixturenames:
                item.add_marker(marker)


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("TROUPE_BUILD") or ROOT / "build").resolve()


@pytest.fixture(scope="session")
def troupe(build_dir):
    """The program's path."""
    program = build_dir / "troupe"
    if not program.is_file():
        pytest.fail(f"{program} is not built: run scripts/test, or set TROUPE_BUILD", pytrace=False)
    return program


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("TROUPE_TEST_DATA")
    if not folder:
        pytest.skip("TROUPE_TEST_DATA is not set")
    if not Path(folder).is_dir():
        pytest.fail(f"TROUPE_TEST_DATA is {folder}, which is not a folder", pytrace=False)
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def default_model(troupe):
    """The default model's folder, downloaded if the cache lacks it."""
    pull = subprocess.run([troupe, "pull", DEFAULT_MODEL], capture_output=True, text=True)
    if pull.returncode == 0:
        return Path(pull.stdout.strip())
    offline = any(setting in pull.stderr for setting in ("HF_ENDPOINT", "HF_HUB_OFFLINE"))
    if offline and not os.environ.get("CI"):
        pytest.skip(f"the hub is out of reach, and {DEFAULT_MODEL} is not cached")
    pytest.fail(f"troupe pull failed: {pull.stderr}", pytrace=False)


@pytest.fixture(scope="session")
def gpu():
    """A value for --devices. It asks the driver, so a broken CUDA module fails, and never skips."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        pytest.skip("no GPU: the NVIDIA driver is not installed")
    count = ctypes.c_int(0)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        pytest.skip("no GPU: the NVIDIA driver finds none")
    return "0"


@pytest.fixture
def device(request):
    """What each rank runs on. Ranks on a GPU all share the first, and meet through NCCL."""
    is_gpu = getattr(request, "param", "cpu") == "gpu"
    return request.getfixturevalue("gpu") if is_gpu else "cpu"


@pytest.fixture(scope="module")
def one_torch_thread():
    """For many small operations, at each of which a busy machine's threads would spin."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def batch(troupe):
    """batch(model, requests, *flags) runs `troupe batch`, and gives one reply for each request."""

    def run(model, requests, *flags, devices="cpu", status=0):
        done = subprocess.run(
            [troupe, "batch", model, "--devices", devices, *map(str, flags)],
            input="".join(json.dumps(request) + "\n" for request in requests).encode(),
            capture_output=True,
        )
        report = (done.stderr[-4000:] + done.stdout[:2000]).decode(errors="replace")
        assert done.returncode == status, report
        replies = [json.loads(line) for line in done.stdout.splitlines()]
        assert len(replies) == len(requests), report
        return replies

    return run

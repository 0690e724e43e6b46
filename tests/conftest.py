"""Fixtures for every Python test: the built program, models, a GPU, and what parallel tests must
not race for."""

import contextlib
import ctypes
import fcntl
import gc
import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TROUPE_BUILD") or ROOT / "build").resolve()
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SANITIZED_TIMEOUT_S = 900  # sanitized kernels are many times slower
IS_PARALLEL = "PYTEST_XDIST_WORKER" in os.environ

# PyTorch's threads spin at every small operation, which takes the cores from other tests.
os.environ["OMP_NUM_THREADS"] = "1"
# PyTorch and the SDKs hold millions of objects, which each full collection would visit again.
gc.set_threshold(50_000)


def sanitizers_read():
    """The build's TROUPE_SANITIZE, such as "address,undefined"."""
    cache = BUILD / "CMakeCache.txt"
    setting = cache.exists() and re.search(r"^TROUPE_SANITIZE:\w+=(.*)", cache.read_text(), re.M)
    return setting[1] if setting else ""


def sanitizer_marks_add(item, sanitizers):
    item.add_marker(pytest.mark.timeout(SANITIZED_TIMEOUT_S))
    marker = item.get_closest_marker("unsanitized")
    if marker and marker.kwargs.get("sanitizer", "") in sanitizers:
        item.add_marker(pytest.mark.skip(f"not under this sanitizer: {marker.args[0]}"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    sanitizers = sanitizers_read()
    for item in items:
        for fixture, marker in (("gpu", "gpu"), ("default_model", "hub")):
            if fixture in item.fixturenames:
                item.add_marker(marker)
        if sanitizers:
            sanitizer_marks_add(item, sanitizers)
        if IS_PARALLEL and item.get_closest_marker("whole_gpu") and item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip("it needs a GPU to itself: run scripts/check-gpu"))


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
        terminalreporter.line("\n".join(sorted(lines)))


@pytest.fixture
def figure(record_property):
    """figure(text) reports a measurement, whether the test then passes or fails."""
    return lambda text: record_property("figure", text)


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """shared_folder(name, fill) gives a folder that all of this run's processes share. The first
    to ask calls fill(folder), and the others wait. Tests must not change the folder."""
    base = tmp_path_factory.getbasetemp()
    parent = (base.parent if IS_PARALLEL else base) / "shared"
    parent.mkdir(exist_ok=True)

    def get(name, fill):
        folder = parent / name
        with open(parent / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                partial = parent / f"{name}.partial"
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                fill(partial)
                partial.rename(folder)
        return folder

    return get


@pytest.fixture(scope="session")
def shared_value(shared_folder):
    """shared_value(name, compute) calls compute() once in a run, and passes on its result as
    JSON."""

    def get(name, compute):
        folder = shared_folder(name, lambda it: (it / "value").write_text(json.dumps(compute())))
        return json.loads((folder / "value").read_text())

    return get


@pytest.fixture
def reserve_port():
    """reserve_port() gives a port on loopback that stays bound until the test ends. A program can
    still listen on it, but the kernel gives it to no other test."""
    with contextlib.ExitStack() as stack:

        def reserve():
            holder = stack.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            return holder.getsockname()[1]

        yield reserve


@pytest.fixture
def address(reserve_port):
    return f"127.0.0.1:{reserve_port()}"


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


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

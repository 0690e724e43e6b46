"""Runs the groups of GPU checks side by side, and reports each. scripts/check-gpu starts it.

One group alone leaves the GPU idle while its processes start and its references are computed."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from xml.etree import ElementTree

BUILD = Path(os.environ["TROUPE_BUILD"])
LOGS = BUILD / "gpu-logs"
C_SUITES = ("gpu_*", "backend")
# Workers at once. They often wait for the GPU, so there are more than cores.
CAPACITY = 2.5 * len(os.sched_getaffinity(0))
# Processes create their CUDA contexts one at a time, and each takes half as long with one hardware
# queue as with the default eight. The groups that test concurrent streams keep the default.
ONE_QUEUE = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}


@dataclass(frozen=True)
class Group:
    name: str
    workers: int
    patterns: tuple[str, ...] = ()  # of Python files under tests/; the C tests have none
    runs_alone: bool = False
    takes_whole_gpu_tests: bool = False
    tests_concurrent_streams: bool = False


# Groups start in this order, as workers become free. The most valuable come first, except that the
# ranks' timeouts need the GPU to be less busy. A file belongs to the first group that matches it.
GROUPS = [
    # Each worker holds up to 10 GiB. transformers also waits for the GPU at every expert, and
    # beside the other groups each wait would last for their time slices.
    Group("shapes", 5, ("oracle/test_real_*.py", "oracle/test_float16_range.py"), runs_alone=True),
    Group("kernels", 8, tests_concurrent_streams=True),
    Group("families", 8, ("oracle/test_families.py", "oracle/test_quantized*.py")),
    Group("published", 1, ("oracle/test_published_model.py", "oracle/test_trained_models.py")),
    Group("pressure", 8, ("oracle/test_same_bits_under_pressure.py",)),
    Group("same-bits", 2, ("oracle/test_same_bits*.py", "oracle/test_windows.py")),
    Group("sanitizers", 6, ("kernels/test_sanitizers.py",)),
    Group("host", 2, ("host/test_*.py",), tests_concurrent_streams=True),
    Group("benchmark", 1, ("kernels/test_benchmark.py",)),
    Group("ranks", 7, ("ranks/test_*.py",), tests_concurrent_streams=True),
    Group("other", 1, ("**/test_*.py",)),
    Group(
        "whole-gpu",
        1,
        ("**/test_*.py",),
        runs_alone=True,
        takes_whole_gpu_tests=True,
        tests_concurrent_streams=True,
    ),
]


@dataclass
class Run:
    group: Group
    process: subprocess.Popen[bytes]
    start_s: float


def gpu_is_present() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int(0)
    return (
        not (driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))) and count.value > 0
    )


def files_matching(group: Group) -> set[Path]:
    return {path for pattern in group.patterns for path in Path("tests").glob(pattern)}


def files_of(group: Group) -> list[Path]:
    if group.takes_whole_gpu_tests:
        return sorted(path for path in files_matching(group) if "whole_gpu" in path.read_text())
    earlier = GROUPS[: GROUPS.index(group)]
    return sorted(files_matching(group).difference(*map(files_matching, earlier)))


def command_of(group: Group, scratch: Path) -> list[str]:
    report = LOGS / f"{group.name}.xml"
    if not group.patterns:
        flags = [f"--filter=@({'|'.join(C_SUITES)})/*", f"--jobs={group.workers}", "--verbose"]
        return [str(BUILD / "test_kernels"), *flags, f"--xml={report}"]
    marks = "gpu and whole_gpu" if group.takes_whole_gpu_tests else "gpu and not whole_gpu"
    flags = ["-v", "-m", marks, f"--junitxml={report}", "-o", "junit_family=legacy"]
    flags += [f"--basetemp={scratch / group.name}", "-p", "no:cacheprovider"]
    if group.workers > 1:
        flags += [f"--numprocesses={group.workers}", "--maxschedchunk=1"]
    # Other installed plugins would take seconds to load in every worker.
    flags += ["--disable-plugin-autoload", "-p", "xdist.plugin", "-p", "pytest_timeout"]
    return [sys.executable, "-m", "pytest", *flags, *map(str, files_of(group))]


def group_start(group: Group, scratch: Path) -> Run:
    with open(LOGS / f"{group.name}.log", "wb") as log:
        process = subprocess.Popen(
            command_of(group, scratch),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | ({} if group.tests_concurrent_streams else ONE_QUEUE),
        )
    return Run(group, process, time.monotonic())


def report_read(group: Group) -> tuple[int, list[str]]:
    """Gives the number of tests that passed, and a line for each test that did not."""
    try:
        suites = ElementTree.parse(LOGS / f"{group.name}.xml").iter("testsuite")
    except (OSError, ElementTree.ParseError):
        return 0, ["it wrote no report"]
    passed, faults = 0, []
    for suite in suites:
        suite_name = suite.get("name", "")
        if not group.patterns and not any(fnmatch(suite_name, it) for it in C_SUITES):
            continue  # Criterion lists the suites that the filter left out as skipped
        for case in suite.iterfind("testcase[@name]"):  # an interrupted test has no name
            name = f"{case.get('classname', suite_name)}.{case.get('name')}"
            outcomes = [child for child in case if child.tag in ("failure", "error", "skipped")]
            passed += not outcomes
            for outcome in outcomes[:1]:
                reason = outcome.get("message", "see the log").partition("\n")[0]
                faults.append(f"{outcome.tag}: {name}: {reason[:200]}")
    return passed, faults


def result_describe(run: Run, cpu_s: float) -> tuple[bool, str]:
    """Says whether the group passed, and gives its lines of the summary."""
    passed, faults = report_read(run.group)
    if not faults and (run.process.returncode or not passed):
        faults = [f"it exited with status {run.process.returncode}"]
    line = f"{'FAILED' if faults else 'passed'}  {run.group.name:<10} {passed:>4} tests passed in "
    line += f"{time.monotonic() - run.start_s:3.0f} s, with {cpu_s:4.0f} s of CPU time"
    return not faults, "\n    ".join([line, *faults])


def group_may_start(group: Group, running: list[Run]) -> bool:
    workers = group.workers + sum(run.group.workers for run in running)
    may_share = not group.runs_alone and not any(run.group.runs_alone for run in running)
    return not running or (may_share and workers <= CAPACITY)


def groups_run(groups: list[Group], scratch: Path) -> dict[Group, tuple[bool, str]]:
    waiting = list(groups)
    running: dict[int, Run] = {}
    results = {}

    def interrupt(*_: object) -> None:
        waiting.clear()
        for pid, run in running.items():
            if not run.group.patterns:  # Ctrl-C reaches pytest by itself, but not Criterion
                os.kill(pid, signal.SIGINT)

    signal.signal(signal.SIGINT, interrupt)
    while waiting or running:
        while waiting and group_may_start(waiting[0], list(running.values())):
            run = group_start(waiting.pop(0), scratch)
            running[run.process.pid] = run
        pid, status, usage = os.wait4(-1, 0)
        run = running.pop(pid)
        run.process.returncode = os.waitstatus_to_exitcode(status)
        results[run.group] = result_describe(run, usage.ru_utime + usage.ru_stime)
        print(results[run.group][1], flush=True)
    return results


def main(names: list[str]) -> str | None:
    """Gives the reason for failing, if there is one."""
    known = [group.name for group in GROUPS]
    if unknown := set(names) - set(known):
        return f"there is no group named {min(unknown)}. The groups are {', '.join(known)}"
    if not gpu_is_present():
        return "there is no GPU, or the NVIDIA driver is not installed"
    groups = [group for group in GROUPS if group.name in (names or known)]
    shutil.rmtree(LOGS, ignore_errors=True)
    LOGS.mkdir(parents=True)
    start_s = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        results = groups_run(groups, Path(scratch))
    print(f"\nSummary after {time.monotonic() - start_s:.0f} s. The logs are in {LOGS}")
    ordered = {it.name: results.get(it, (False, f"not run {it.name}")) for it in groups}
    print(*(text for _, text in ordered.values()), sep="\n")
    failed = [name for name, (has_passed, _) in ordered.items() if not has_passed]
    return f"checks failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    reason = main(sys.argv[1:])
    sys.exit(reason and f"check-gpu: {reason}")

"""Which of the manual's commands are run, and why the others are not. Patterns match from the start
of a command. One that matches neither list fails the test, so nothing unknown is ever run."""

import re

GPU = "needs a GPU"
CLUSTER = "needs a cluster"
ROOT = "needs root"
MINUTES = "takes minutes"

NOT_RUN = {
    r"scripts/run": MINUTES,  # it builds
    r"(\w+=1 )?scripts/test": MINUTES,  # and would run this test
    r"scripts/(install|package)": MINUTES,  # they build
    r"python -m bench\.(perplexity|speculation)": MINUTES,
    r"CUDA_INJECTION64_PATH=": GPU,
    r"python bench/cuda/": GPU,
    r"srun ": CLUSTER,
    r"(sudo|docker) ": ROOT,
}

# For a command that is not run, a quick one that leaves the same files.
SUBSTITUTES = {r"scripts/install\s*(#|$)": "cmake --install build --prefix ~/.local"}

RUN = [
    r"(build/)?troupe ",
    r"(mpirun|torchrun) ",
    r"(build/|\./)\w+ ",
    r"(LD_LIBRARY_PATH=build )?python3 (scripts|examples)/",
    r"curl (-\w+ )*(http://)?localhost:8000/",
    r"(cc|cat|echo|printf|export|openssl rand) ",
    r"\w+=(\S*|\$\((build/)?troupe pull[^)]*\))\s*(#|$)",
]

# Programs that go on until they are stopped.
SERVER = r"(mpirun .*|\S*)troupe serve\b"
WORKER = r"\S*troupe worker\b"


def reason_not_to_run(command):
    """The reason not to run it, or None to run it."""
    for pattern, reason in NOT_RUN.items():
        if re.match(pattern, command):
            return reason
    assert any(re.match(pattern, command) for pattern in RUN), (
        f"this is in neither list of tests/docs/rules.py:\n{command}"
    )
    return None

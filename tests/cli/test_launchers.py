"""One command line under mpirun, srun and torchrun."""

import fcntl
import json
import os
import pty
import re
import shutil
import subprocess
import termios

import pytest

LINE = json.dumps({"prompt": "Once", "max_tokens": 6, "logprobs": 0}) + "\n"
NAMES = {
    "mpirun": [f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")],
    "mpiexec": ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
    "srun": ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"],
    "torchrun": ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"],
}


def one_host(launcher, rank, size=2):
    return dict(zip(NAMES[launcher], (rank, size, rank, size), strict=True))


def two_hosts(launcher, rank, **more):
    return dict(zip(NAMES[launcher], (rank, 2, 0, 1), strict=True)) | more


def choices(output):
    return [json.loads(line)["choices"] for line in output.splitlines()]


@pytest.fixture
def expected(cli, model):
    return choices(cli("batch", model, "--devices", "cpu,cpu", stdin=LINE).stdout)


@pytest.fixture
def resolve(cli):
    """The threads and address that a rank chose. It has no model, so it never makes a socket."""

    def run(variables, *flags):
        log = cli("batch", "absent", "-v", *flags, variables=variables, status=1).stderr
        threads, address = re.search(r"--threads (\d+), and meets at (\S+)", log).groups()
        return int(threads), address

    return run


@pytest.mark.parametrize("launcher", NAMES)
def test_rank_0_answers_and_the_rest_work_in_silence(start, model, address, expected, launcher):
    ranks = [
        start("batch", model, "--listen", address, variables=one_host(launcher, rank))
        for rank in (0, 1)
    ]
    out, err = ranks[0].communicate(LINE.encode())
    assert choices(out) == expected, err
    assert f"the 2 ranks that {launcher} started" in err.decode()
    assert ranks[1].communicate() == (b"", b"")
    assert [rank.returncode for rank in ranks] == [0, 0]


@pytest.mark.parametrize("line", [["run", "Hi", "--max-tokens", 3], ["bench", "--output", 2]])
def test_run_and_bench_are_launched_alike(start, cli, model, address, line):
    line = [line[0], model, *line[1:], "--listen", address, "--stats", "stats.json"]
    workers = [start(*line, variables=one_host("srun", rank, 3)) for rank in (2, 1)]
    leader = cli(*line, variables=one_host("srun", 0, 3))
    assert leader.stdout
    assert "3 ranks, the first on" in leader.stderr
    assert [(*worker.communicate(), worker.returncode) for worker in workers] == [(b"", b"", 0)] * 2


def test_launched_ranks_are_divided_into_replicas(start, cli, model, address, expected):
    line = ["batch", model, "--listen", address, "--replicas", 2]
    workers = [start(*line, variables=one_host("srun", rank, 4)) for rank in (1, 2, 3)]
    leader = cli(*line, stdin=LINE * 2, variables=one_host("srun", 0, 4))
    assert choices(leader.stdout) == expected * 2 and "2 replicas of 2 ranks" in leader.stderr
    assert [(*worker.communicate(), worker.returncode) for worker in workers] == [(b"", b"", 0)] * 3


def test_a_real_mpirun(troupe, model, environment, address, expected):
    assert shutil.which("mpirun"), "install the test packages, as scripts/test does"
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    done = subprocess.run(
        [*mpirun, troupe, "batch", model, "--devices", "cpu", "--listen", address],
        input=LINE,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert choices(done.stdout) == expected


@pytest.mark.parametrize("launcher", NAMES)
def test_ranks_on_one_host_meet_on_loopback(resolve, launcher):
    [address] = {resolve(one_host(launcher, r) | {"MASTER_ADDR": "far"})[1] for r in (0, 1)}
    assert re.fullmatch(r"127\.0\.0\.1:2[0-8]\d\d\d", address)


def test_jobs_get_ports_of_their_own_and_never_the_store_s(resolve):
    def port(launcher, **job):
        return int(resolve(one_host(launcher, 1) | job)[1].split(":")[1])

    stores = [29400, 29500, 29501]
    assert len({port("torchrun", MASTER_PORT=store) for store in stores} - {*stores}) == 3
    taken = port("srun", SLURM_JOB_ID=7, SLURM_STEP_ID=0)
    assert port("srun", SLURM_JOB_ID=7, SLURM_STEP_ID=1) != taken
    assert port("srun", SLURM_JOB_ID=7, SLURM_STEP_ID=0, MASTER_PORT=taken) != taken


@pytest.mark.parametrize(
    ("launcher", "variables", "host"),
    [
        ("torchrun", {"MASTER_ADDR": "head"}, "head"),
        ("torchrun", {"MASTER_ADDR": "::1"}, "[::1]"),
        ("srun", {"SLURM_STEP_NODELIST": "a,b", "SLURM_JOB_NODELIST": "z,a,b"}, "a"),
        ("srun", {"SLURM_STEP_NODELIST": "rack[2-3]n[07,09],other"}, "rack2n07"),
        ("mpirun", {"SLURM_JOB_NODELIST": "gpu[001-004]"}, "gpu001"),
    ],
)
def test_a_worker_learns_the_leader_s_host(resolve, launcher, variables, host):
    variables = two_hosts(launcher, 1, **variables)
    assert resolve(variables)[1].startswith(f"{host}:")
    assert resolve(variables, "--listen", "0.0.0.0:7000")[1] == f"{host}:7000"
    assert resolve(variables, "--listen", "named:7000")[1] == "named:7000"


def test_a_leader_whose_name_means_loopback_listens_everywhere(resolve):
    name = "127.257"  # The resolver makes 127.0.1.1 of it, as it does of a Debian host's name.
    assert resolve(two_hosts("torchrun", 0, MASTER_ADDR=name))[1].startswith("0.0.0.0:")
    assert resolve(two_hosts("mpirun", 0), "--listen", f"{name}:7000")[1] == "0.0.0.0:7000"
    assert resolve(one_host("mpirun", 0), "--listen", f"{name}:7000")[1] == f"{name}:7000"
    assert resolve(two_hosts("mpirun", 0), "--listen", "127.0.0.1:7000")[1] == "127.0.0.1:7000"


def test_ranks_share_their_host_s_cpus(resolve):
    alone = resolve(two_hosts("torchrun", 1, MASTER_ADDR="a"))[0]
    assert resolve(one_host("torchrun", 1))[0] == max(alone // 2, 1)
    assert resolve(one_host("torchrun", 1), "--threads", 5)[0] == 5


def test_the_innermost_launcher_wins(cli):
    def launcher(variables):
        log = cli("batch", "absent", variables=variables, status=1).stderr
        return re.search(r"ranks that (\w+) started", log)[1]

    outer = one_host("srun", 0, 4)
    for inner in ("torchrun", "mpirun", "mpiexec"):
        assert launcher(outer | one_host(inner, 0)) == inner
    assert launcher(outer | {"PMI_RANK": 0, "PMI_SIZE": 4}) == "srun"


@pytest.mark.parametrize(
    ("variables", "flags"),
    [
        ({"RANK": 1}, []),
        ({"RANK": "captain", "WORLD_SIZE": 2}, []),
        ({"SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_NTASKS": 4}, []),
        (one_host("srun", 0, 1) | {"SLURM_NTASKS": 4}, []),
        (one_host("mpirun", 1), ["--no-launcher"]),
    ],
)
def test_what_is_no_launch_of_several_runs_by_itself(cli, model, variables, flags):
    done = cli("batch", model, *flags, stdin=LINE, variables=variables)
    assert len(choices(done.stdout)) == 1
    assert "ranks" not in done.stderr


def test_a_shell_that_srun_gave_a_terminal_is_no_launch(cli):
    variables = one_host("srun", 0) | {"SLURM_PTY_PORT": 1, "SLURM_TASK_PID": os.getpid()}
    options = {"variables": variables, "status": 1, "start_new_session": True}
    assert "leading" in cli("batch", "absent", **options).stderr
    keyboard, terminal = pty.openpty()
    with open(keyboard), open(terminal):
        options["preexec_fn"] = lambda: fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        assert "leading" not in cli("batch", "absent", **options).stderr


@pytest.mark.parametrize(
    ("variables", "line", "words"),
    [
        (one_host("mpirun", 0), "--tensor-parallel 4", "is 4, but mpirun started 2 ranks"),
        (one_host("srun", 1), "--tensor-parallel 1", "--no-launcher"),
        (one_host("srun", 1, 3), "--replicas 2", "--replicas is 2, but srun started 3 ranks"),
        (one_host("torchrun", 1), "--devices 0", "lists 1, but torchrun started 2 on this host"),
        (
            one_host("srun", 1, 9) | {"SLURM_STEP_TASKS_PER_NODE": "2(x3),3", "SLURM_NODEID": 3},
            "--devices cpu,cpu",
            "lists 2, but srun started 3 on this host",
        ),
        (two_hosts("mpirun", 0), "", "does not say where rank 0 is. Give --listen"),
        (two_hosts("mpirun", 0), "--listen 0.0.0.0:7000", "does not say where rank 0 is"),
        (one_host("mpirun", 1), "--listen 7000", "must be HOST:PORT"),
        (one_host("torchrun", 2), "", 'RANK is "2", but must be a number from 0 to 1'),
        (one_host("mpiexec", 0, "-2"), "", 'PMI_SIZE is "-2"'),
    ],
)
def test_a_contradiction_is_named_and_exits_2(cli, variables, line, words):
    assert words in cli("batch", "absent", *line.split(), variables=variables, status=2).stderr


def test_a_rank_takes_the_device_at_its_local_rank_and_names_itself_in_errors(cli, model, address):
    line = ["batch", model, "--devices", "cpu,9999", "--listen", address]
    done = cli(*line, variables=one_host("torchrun", 1), status=1)
    assert re.fullmatch(r"troupe: error: rank 1: .*GPU 9999.*\n", done.stderr)

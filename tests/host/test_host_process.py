"""The library leaves its host process undisturbed. Each test runs a scenario of tests/host/*.c, in
a program that links the shipped library and must exit with 0 and print nothing."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.oracle import checkpoints

TEMPLATE = "{{ messages[0].content }} {{ x + 0.2 }} {{ '%.2f' % x }} {{ [x] | tojson }}"
# Without these caches, what the C library holds is what the program holds.
NO_CACHES = "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1:glibc.pthread.stack_cache_size=0"

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)
counts_threads = pytest.mark.unsanitized("TSan starts a thread of its own", sanitizer="thread")
with_and_without_children = pytest.mark.parametrize("ranks", [1, 2])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folders = []
    for changes in ({}, {"model_type": "qwen2", "num_hidden_layers": 1, "hidden_size": 48}):
        settings = checkpoints.TINY | {"eos_token_id": None} | changes
        folders.append(checkpoints.write(tmp_path_factory.mktemp("model"), settings))
    (folders[0] / "chat_template.jinja").write_text(TEMPLATE)
    return folders


@pytest.fixture
def scenario(build_dir, models, device):
    """Ranks inherit stderr, so this also waits for every child to end."""

    def run(name, *argument, ranks=1, devices=None, **variables):
        devices = devices or ",".join([device] * ranks)
        done = subprocess.run(
            [build_dir / "host_scenarios", name, devices, *models, *map(str, argument)],
            env={key: os.environ[key] for key in os.environ.keys() - {"NCCL_DEBUG"}} | variables,
            capture_output=True,
            timeout=280,
        )
        printed = (done.stdout + done.stderr).decode(errors="replace")
        assert done.returncode == 0 and not printed, f"status {done.returncode}\n{printed}"

    return run


@on_each_device
def test_two_models_run_side_by_side_as_each_does_alone(scenario):
    scenario("two_engines")


@counts_threads
@pytest.mark.whole_gpu
@on_each_device
def test_a_hundred_opens_and_closes_across_threads_leak_nothing(scenario):
    scenario("many_opens", 100, GLIBC_TUNABLES=NO_CACHES)


@counts_threads
def test_opens_and_closes_with_child_ranks_leak_nothing(scenario):
    scenario("many_opens", 10, ranks=2, GLIBC_TUNABLES=NO_CACHES)


@on_each_device
@with_and_without_children
def test_cancel_stop_and_close_meet_work_in_flight(scenario, ranks):
    scenario("work_in_flight", ranks=ranks)


@on_each_device
@with_and_without_children
def test_exit_without_close_leaves_no_process(scenario, ranks):
    scenario("exit_without_close", ranks=ranks)


def test_close_leaves_a_stuck_device_which_may_wake_later(scenario, build_dir, tmp_path):
    for library in build_dir.glob("libtroupe.so*"):
        shutil.copy(library, tmp_path, follow_symlinks=False)
    for name in ("libcuda.so.1", "libtroupe-cuda.so"):
        shutil.copy(build_dir / "libfake_gpu.so", tmp_path / name)
    fake_gpu = {"LD_LIBRARY_PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0"}
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(scenario, "stuck_device", devices="0", TROUPE_TEST_FAULT=fault, **fake_gpu)
            for fault in ("endless_step", "endless_launch")
        ]
    for run in runs:
        run.result()


@on_each_device
def test_memory_logs_and_progress_go_through_the_host(scenario):
    scenario("callbacks")


@on_each_device
@with_and_without_children
def test_failures_print_nothing(scenario, ranks):
    scenario("failures", ranks=ranks)


@on_each_device
def test_a_decimal_comma_changes_no_answer_and_no_message(scenario):
    scenario("foreign_locale", "de_DE.UTF-8")


def test_nor_does_a_decimal_point_of_two_bytes(scenario):
    scenario("foreign_locale", "ps_AF")


@on_each_device
def test_the_hosts_rounding_and_traps_change_no_answer(scenario, address):
    scenario("float_modes", address)


@on_each_device
def test_an_idle_engine_uses_no_cpu(scenario):
    scenario("idleness")


@on_each_device
@with_and_without_children
def test_signals_reach_only_the_hosts_threads_and_cut_no_call_short(scenario, ranks):
    scenario("signal_storm", ranks=ranks)


def test_a_crash_on_a_thread_of_the_library_reaches_the_hosts_handler(scenario):
    scenario("crash_handler")


def test_a_trace_whose_reader_has_gone_raises_no_sigpipe(scenario):
    scenario("broken_pipe")


@pytest.mark.unsanitized("TSan allows no new thread after a fork", sanitizer="thread")
@on_each_device
@with_and_without_children
def test_after_a_fork_the_childs_calls_fail_and_the_parent_goes_on(scenario, ranks):
    scenario("fork_in_mid_stream", ranks=ranks)


def test_a_forked_child_does_not_keep_a_closed_leaders_port(scenario, address):
    scenario("fork_keeps_no_port", address)


@pytest.fixture
def symbols(build_dir):
    """(section, name) for each of the library's."""
    command = ["objdump", "--syms", build_dir / "libtroupe.so"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return re.findall(r"^[0-9a-f]+ .{7} (\S+)\t.* ([^@ \n]+)\S*$", table, re.MULTILINE)


@pytest.mark.unsanitized("a sanitizer adds globals of its own")
def test_the_library_has_no_mutable_globals(symbols):
    compilers = re.compile(r"__cpu_|__dso_handle|__TMC_END__|completed\.|__aarch64_|\.")
    written = {name for section, name in symbols if re.fullmatch(r"\.t?(data|bss)", section)}
    assert written and not {name for name in written if not compilers.match(name)}


def test_the_library_calls_nothing_that_is_the_hosts_to_call(symbols):
    forbidden = re.compile(
        r"_?exit|abort|__assert_fail|atexit|__cxa_atexit|v?fork|system|popen|pthread_atfork|"
        r"std(in|out|err)|(__)?v?printf(_chk)?|puts|putchar|perror|signal|sigaction|raise|alarm|"
        r"setlocale|(set|put|unset)env|chdir|umask|s?rand(om)?|strtok|json_set_alloc_funcs"
    )
    called = {name for section, name in symbols if section == "*UND*"}
    assert "posix_spawn" in called and not set(filter(forbidden.fullmatch, called))

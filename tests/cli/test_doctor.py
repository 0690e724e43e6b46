"""The checks of `troupe doctor`, and its plans."""

import json
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

LLAMA_13B = Path(__file__).parents[2] / "bench" / "shapes" / "llama-2-13b"
GIB = 1 << 30


def by_check(output):
    report = json.loads(output)
    return report | {check["check"]: check for check in report["checks"]}


@pytest.fixture
def doctor(cli):
    """doctor(*arguments) gives the JSON report, with each check under its name too."""

    def run(*arguments, **options):
        return by_check(cli("doctor", "--json", *arguments, **options).stdout)

    return run


@pytest.fixture
def hosts(tmp_path):
    def write(text):
        (tmp_path / "hosts").write_bytes(text.encode())
        return "--hostfile", "hosts"

    return write


@pytest.fixture
def install(build_dir, environment, tmp_path):
    """The doctor of a copy of the program and the library, with nothing beside them."""
    for path in [build_dir / "troupe", *build_dir.glob("libtroupe.so*")]:
        shutil.copy(path, tmp_path)

    def run(*arguments):
        command = [tmp_path / "troupe", "doctor", "--json", *arguments]
        return by_check(subprocess.run(command, env=environment, capture_output=True).stdout)

    return run


def test_an_adapter_beside_the_weights_is_refused_by_name(cli, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "adapted")
    (folder / "adapter_config.json").write_text("{}")
    report = by_check(cli("doctor", "--json", folder, "--devices", "cpu", status=1).stdout)
    assert "has adapter_config.json" in report["weights"]["message"]
    assert "has adapter_config.json" in cli("run", folder, "Once", status=1).stderr


def test_the_pools_of_cpu_ranks_fit_their_host_together(doctor):
    """Each rank could use a pool of any size, and is allowed all the memory."""
    flags = ["--devices", "cpu,cpu,cpu", "--replicas", 3, "--memory-fraction", 1]
    ranks = doctor(LLAMA_13B.with_name("smollm2-135m"), *flags)["ranks"]
    assert 0 < sum(rank["kv_bytes"] for rank in ranks) < 1.5 * ranks[0]["free_bytes"]


def test_the_text_has_a_line_for_each_check(cli, doctor, model):
    lines = cli("doctor", model, "--devices", "cpu").stdout.splitlines()
    checks = doctor(model, "--devices", "cpu")["checks"]
    for line, check in zip(lines, checks, strict=True):
        assert line.startswith(f"{check['verdict']:8} {check['check']} ")
    assert cli("--version").stdout.split()[1] in lines[0]


@pytest.mark.parametrize("devices", ["cpu", "cpu,cpu", "cpu,cpu,cpu"])
@pytest.mark.parametrize("weights", [[], ["--random-weights"]])
def test_it_predicts_the_engine_s_context_and_memory(cli, doctor, model, devices, weights):
    flags = [model, "--devices", devices, "--kv-memory", "1M", *weights]
    report = doctor(*flags)
    engine = cli("bench", *flags, "--input", 2, "--output", 2, "--json")
    assert report["context"]["verdict"] == "warning"
    assert f"context {report['max_context']}," in engine.stderr
    parts = ("weight_bytes", "workspace_bytes", "kv_bytes")
    total = sum(rank[part] for rank in report["ranks"] for part in parts)
    assert total == pytest.approx(json.loads(engine.stdout)["device_bytes"], rel=0.02)


@pytest.mark.parametrize(
    ("line", "check"),
    [
        ("--block-size 5", "settings"),
        ("--devices 9999", "devices"),
        ("--devices cpu,cpu --tensor-parallel 4", "devices"),
        ("--tensor-parallel 64 --listen {address}", "slices"),
        ("--kernels abacus", "opening"),
        ("--kv-memory 1", "rank 0"),
        ("--max-context 99999", "context"),
        ("--max-context 999 --kv-blocks 2", "context"),
    ],
)
def test_it_fails_where_opening_would_and_in_its_words(cli, start, model, address, line, check):
    flags = [model, "--devices", "cpu", *line.format(address=address).split()]
    finding = by_check(cli("doctor", "--json", *flags, status=1).stdout)[check]
    refusal = start("batch", *flags).communicate()[1].decode()
    assert finding["verdict"] == "failure"
    assert finding["message"].endswith(refusal.split("troupe: error: ")[1].strip())


def test_a_port_that_is_taken_fails(doctor, model, reserve_port):
    port = reserve_port()
    flags = ["--tensor-parallel", 2, "--listen", f"127.0.0.1:{port}"]
    with socket.create_server(("127.0.0.1", port)):
        taken = doctor(model, "--devices", "cpu", *flags, status=1)
    assert "Give --listen a free port" in taken["listen"]["message"]
    assert doctor(model, "--devices", "cpu", *flags)["listen"]["verdict"] == "ok"


def test_config_json_is_enough_but_damaged_weights_fail(doctor, model, tmp_path):
    flags = ["--devices", "cpu", "--kv-blocks", 9]
    shutil.copy(model / "config.json", tmp_path)
    report = doctor(tmp_path, *flags)
    assert report["weights"]["verdict"] == "warning"
    [guessed], [read] = report["ranks"], doctor(model, *flags)["ranks"]
    assert guessed | {"free_bytes": 0} == read | {"free_bytes": 0}
    (tmp_path / "model.safetensors").write_bytes(b"torn")
    assert doctor(tmp_path, *flags, status=1)["model"]["verdict"] == "failure"


def test_the_machine_is_checked_even_without_a_model(doctor):
    assert doctor("--devices", "cpu")["model"]["verdict"] == "warning"
    report = doctor("absent", "--devices", "cpu", status=1)
    assert (report["devices"]["verdict"], report["model"]["verdict"]) == ("ok", "failure")


def test_a_dtype_that_would_be_ignored_or_may_overflow_is_a_warning(doctor, model):
    assert "stored type" in doctor(model, "--devices", "cpu", "--dtype", "half")["dtype"]["message"]
    assert "range" in doctor(model, "--device-memory", "8G", "--dtype", "half")["dtype"]["message"]


def test_local_ranks_all_reduce_and_leave_no_file(doctor, model, tmp_path):
    scratch = tmp_path / "scratch"
    flags, variables = [model, "--devices", "cpu,cpu,cpu"], {"TMPDIR": scratch}
    assert "Set TMPDIR" in doctor(*flags, variables=variables)["collective"]["message"]
    scratch.mkdir()
    report = doctor(*flags, variables=variables)
    assert "3 child processes sum correctly" in report["collective"]["message"]
    assert not list(scratch.iterdir())


def test_a_missing_rank_program_fails_only_those_who_need_it(install, model):
    assert install(model, "--devices", "cpu")["helper"]["verdict"] == "warning"
    assert install(model, "--devices", "cpu", "--isolate")["helper"]["verdict"] == "failure"


def test_a_rank_program_that_dies_fails_the_collective(install, model, tmp_path):
    (tmp_path / "troupe-rank").write_text("#!/bin/sh\nexit 3\n")
    (tmp_path / "troupe-rank").chmod(0o755)
    assert install(model, "--devices", "cpu,cpu")["collective"]["verdict"] == "failure"


def test_a_gpu_without_the_cuda_module_fails(install, environment, model, tmp_path):
    driver = """int cuInit(unsigned flags) { return 0; }
                int cuDeviceGetCount(int *count) { *count = 1; return 0; }
                int cuDriverGetVersion(int *version) { *version = 12040; return 0; }"""
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=driver, text=True, check=True)
    environment |= {"LD_LIBRARY_PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0"}
    report = install(model)
    assert "supports CUDA 12.4" in report["driver"]["message"]
    assert "libtroupe-cuda.so is missing" in report["CUDA module"]["message"]
    assert report["devices"]["verdict"] == "failure"


def test_llama_2_13b_fits_two_16_gib_cards_and_not_one(cli, doctor, hosts):
    flags = [LLAMA_13B, "--device-memory", "16GiB"]
    assert "out of memory" in doctor(*flags, status=1)["rank 0"]["message"]
    flags += hosts("a slots=1\nb slots=1\n")
    report = doctor(*flags)
    assert 3500 < report["max_context"] == report["kv_tokens"] < 4096
    assert doctor(*flags, "--step-tokens", 2048)["max_context"] == 4096
    for rank in report["ranks"]:
        # Half of 13,015,864,320 parameters in two bytes each, and all 81 norms whole.
        assert rank["weight_bytes"] == 13_015_864_320 + 81 * 5120
        assert rank["kv_bytes"] == report["kv_tokens"] * 2 * 40 * 20 * 128 * 2
        assert rank["weight_bytes"] + rank["workspace_bytes"] + rank["kv_bytes"] <= 0.9 * 16 * GIB
    text = cli("doctor", *flags).stdout
    for words in (f"{report['max_context']} tokens fit", "an estimate", "--leader a:29400"):
        assert words in text


@pytest.mark.parametrize(
    ("flags", "allowance"),
    [
        (["--tensor-parallel", 1], GIB // 2),
        (["--tensor-parallel", 4], GIB),
        (["--tensor-parallel", 8], 2 * GIB),
        (["--tensor-parallel", 20], 2 * GIB),
        (["--tensor-parallel", 8, "--collective", "host"], GIB // 2),
    ],
)
def test_a_plan_leaves_nccl_more_room_among_more_ranks(doctor, flags, allowance):
    report = doctor(LLAMA_13B, "--device-memory", "80GiB", *flags)
    assert {rank["free_bytes"] for rank in report["ranks"]} == {80 * GIB - allowance}


def test_gpt_oss_120b_fits_one_80_gib_card_with_its_experts_in_4_bits(doctor):
    report = doctor(LLAMA_13B.with_name("gpt-oss-120b"), "--device-memory", "80GiB")
    [rank] = report["ranks"]
    experts = 36 * 128 * 3 * 2880 * 2880 * 17 / 32  # 16 bytes and a scale for 32 weights
    others = 2 * 2880 * (2 * 201088 + 36 * 64 * (2 * 64 + 2 * 8))
    assert experts + others < rank["weight_bytes"] < 1.03 * (experts + others)
    assert report["max_context"] == 131072 and "advice" not in report
    assert "picks 4 of 128 experts" in report["model"]["message"]


def test_window_layers_leave_room_for_a_longer_context_than_the_pool_s_tokens(doctor):
    report = doctor(LLAMA_13B.with_name("gemma-4-26b-a4b"), "--device-memory", "64GiB")
    assert "2 to 8 KV heads" in report["model"]["message"]
    assert report["kv_tokens"] < report["max_context"] == 262144
    assert "windows" in report["context"]["message"]
    full_layers = 5 * 2 * 2 * 512 * 2 * report["max_context"]
    assert full_layers < report["ranks"][0]["kv_bytes"]


@pytest.mark.parametrize(("size", "plain", "rounded"), [("24GiB", 4, 2), ("40GiB", 2, 1)])
def test_advice_names_the_fewest_gpus_that_fit(doctor, size, plain, rounded):
    flags = [LLAMA_13B.with_name("qwen3-30b-a3b"), "--device-memory", size]
    advice = doctor(*flags, status=1)["advice"]["message"]
    for ranks, words, more in (
        (plain, "--tensor-parallel", []),
        (rounded, "--quantize fp8,", ["--quantize", "fp8"]),
    ):
        context = doctor(*flags, *more, "--tensor-parallel", ranks)["max_context"]
        assert f"{words} {ranks} fits, with a context of {context}." in advice
        if ranks > 1:
            doctor(*flags, *more, "--tensor-parallel", ranks // 2, status=1)


def test_advice_says_when_no_number_of_gpus_will_do(doctor):
    advice = doctor(LLAMA_13B, "--device-memory", "1GiB", status=1)["advice"]
    assert "no --tensor-parallel fits" in advice["message"]


@pytest.mark.parametrize("devices", ["cpu", "cpu,cpu"])
def test_it_predicts_the_memory_of_a_model_with_experts(cli, doctor, expert_shape, devices):
    flags = [expert_shape, "--devices", devices, "--kv-memory", "1M", "--random-weights"]
    parts = ("weight_bytes", "workspace_bytes", "kv_bytes")
    total = sum(rank[part] for rank in doctor(*flags)["ranks"] for part in parts)
    engine = json.loads(cli("bench", *flags, "--input", 2, "--output", 2, "--json").stdout)
    assert total == pytest.approx(engine["device_bytes"], rel=0.02)


def test_a_plan_divides_its_slots_into_replicas(doctor, hosts):
    flags = [LLAMA_13B, "--device-memory", "24GiB", *hosts("a slots=2\nb slots=2\n")]
    report = doctor(*flags, "--replicas", 2)
    assert [rank["heads"] for rank in report["ranks"]] == [20] * 4
    [leader], workers = (host["commands"] for host in report["hosts"])
    assert "--tensor-parallel 2 " in leader and "--replicas 2" in leader
    assert "--rank 3" in workers[1]


def test_less_memory_leaves_less_context(doctor):
    flags = [LLAMA_13B, "--tensor-parallel", 2, "--device-memory", "15GiB"]
    report = doctor(*flags)
    assert 0 < report["max_context"] == report["kv_tokens"] < 4096
    assert doctor(*flags, "--max-context", 4096, status=1)["context"]["verdict"] == "failure"


def test_it_says_how_to_get_the_longer_context_of_longrope(doctor, longrope):
    flags = [longrope, "--devices", "cpu", "--kv-memory", "64M"]
    report = doctor(*flags)
    assert report["max_context"] == 2048
    assert "A --max-context above that, up to 32768" in report["rope"]["message"]
    assert "rope" not in doctor(*flags, "--max-context", 2049)


def test_a_plan_without_memory_promises_no_context(doctor, hosts):
    report = doctor(LLAMA_13B, "--devices", "0", *hosts("a slots=2"))
    assert report["max_context"] is None
    assert "--device-memory" in report["context"]["message"]
    assert report["hosts"][0]["commands"][0].endswith(" --devices 0,1")


def test_the_printed_commands_run(start, doctor, hosts, model, address, tmp_path):
    (tmp_path / "it's here").symlink_to(model)
    flags = ["--devices", "cpu", "--device-memory", "1G", "--kv-memory", "1M", "--listen", address]
    report = doctor("it's here", *flags, *hosts("127.0.0.1\nlocalhost slots=2"))
    commands = [command for host in report["hosts"] for command in host["commands"]]
    assert commands[0].startswith("troupe serve ")
    commands[0] = commands[0].replace("serve", "batch", 1)  # which takes the same flags, and ends
    ranks = [start(*shlex.split(command)[1:]) for command in commands]
    out, err = ranks[0].communicate(b'{"prompt": "Hi", "max_tokens": 2}')
    assert json.loads(out)["usage"]["completion_tokens"] == 2
    assert f"context {report['max_context']}," in err.decode()
    assert [rank.wait() for rank in ranks] == [0, 0, 0]


def test_a_hostfile_may_be_untidy(doctor, hosts):
    text = "\ufeff# ours\r\n\r\nme@a\tslots=2 max_slots=8 # fast\r\n  b\r\na slots=1"
    report = doctor(LLAMA_13B, "--device-memory", "80G", *hosts(text))
    assert [(host["host"], host["slots"]) for host in report["hosts"]] == [("a", 3), ("b", 1)]
    assert "--devices 0 --rank 3 --leader a:29400" in report["hosts"][1]["commands"][0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a\n\nb slots=two", 'hosts: line 3: slots is "two"'),
        ("a slots=0", "from 1 to 64"),
        ("a slot=2", 'line 1: unexpected "slot=2"'),
        ("a slots=1 slots=2", 'unexpected "slots=2"'),
        ("slots=2", "is not a host"),
        ("a:2", "is not a host"),
        ("a slots=40\nb slots=40", "line 2: that makes 80 slots"),
        ("# nobody", "names no host"),
        ("", "names no host"),
        ("a slots=3", "--tensor-parallel is 2, but hosts has 3 slots"),
    ],
)
def test_a_bad_hostfile_is_named_by_line_and_exits_2(cli, hosts, text, words):
    assert words in cli("doctor", LLAMA_13B, "--tensor-parallel", 2, *hosts(text), status=2).stderr


def test_the_model_is_checked_with_its_overrides(doctor, model):
    overridden = doctor(model, "--model-config", '{"max_position_embeddings": 48}')
    assert overridden["max_context"] == 48 < doctor(model)["max_context"]

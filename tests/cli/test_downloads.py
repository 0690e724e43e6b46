"""Hub names: what is fetched, how it is checked and cached, and what a refusal says."""

import fcntl
import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.cli.mock_hub import NAME, etag

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
NEEDED = {
    "config.json": b'{"a": 1}',
    "tokenizer.json": b'{"b": 2}',
    "tokenizer_config.json": b'{"c": 3}',
    "special_tokens_map.json": b'{"d": 4}',
    "added_tokens.json": b'{"e": 5}',
    "adapter_config.json": b'{"f": 6}',
    "additional_chat_templates/tool_use.jinja": b"{{ tools }}",
    WEIGHTS: random.Random(0).randbytes(300_000),
}
UNNEEDED = {"README.md": b"hello", "pytorch_model.bin": b"1", "consolidated.safetensors": b"2"}
UNNEEDED |= {"original/model.safetensors": b"3", "metal/model.bin": b"4", "tekken.json": b"5"}


@pytest.fixture(autouse=True)
def hub_files(hub):
    hub.files = NEEDED | UNNEEDED


@pytest.fixture
def cache(environment):
    return Path(environment["HF_HOME"]) / "hub" / "models--owner--model"


@pytest.fixture
def partial(cache):
    (cache / "blobs").mkdir(parents=True)
    return cache / "blobs" / f"{etag(WEIGHTS, NEEDED[WEIGHTS])}.incomplete"


@pytest.fixture
def pull(cli):
    """pull() gives the files of the folder that the program printed."""

    def run(name=NAME):
        folder = Path(cli("pull", name).stdout.removesuffix("\n"))
        return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}

    return run


@pytest.fixture
def real_model(hub, model):
    hub.files = {path.name: path.read_bytes() for path in model.iterdir()}


def python_download(environment, names):
    script = (
        "import sys, huggingface_hub as hub\n"
        "for name in sys.argv[2:]: print(hub.hf_hub_download(sys.argv[1], name))"
    )
    command = [sys.executable, "-c", script, NAME, *names]
    return subprocess.check_output(command, env=environment, text=True).splitlines()


def index_of(*shards):
    return json.dumps({"weight_map": dict(enumerate(shards))}).encode()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_only_the_needed_files_are_fetched_and_only_once(hub, pull, is_mirror):
    hub.is_mirror = is_mirror
    assert pull() == NEEDED
    assert hub.downloaded() == set(NEEDED)
    hub.requests.clear()
    assert pull() == NEEDED
    assert not hub.downloaded()


def test_the_index_decides_which_weights_are_fetched(hub, pull):
    shards = {"a.safetensors": b"first", "b #2.safetensors": b"second"}
    hub.files |= shards | {INDEX: index_of(*shards, *shards)}
    del hub.files[WEIGHTS]
    assert {name: data for name, data in pull().items() if name.endswith("tensors")} == shards


@pytest.mark.parametrize("named", ["a.safetensors", "a.safetensors.index.json"])
def test_the_weights_that_the_config_names_are_fetched(hub, pull, named):
    hub.files |= {
        "config.json": json.dumps({"transformers_weights": named}).encode(),
        "a.safetensors": b"named",
        "a.safetensors.index.json": index_of("a.safetensors"),
    }
    assert {name for name in pull() if "safetensors" in name} == {named, "a.safetensors"}


@pytest.mark.parametrize("named", ["../x.safetensors", "/x.safetensors", "x.py", ""])
def test_a_config_cannot_name_weights_outside_the_snapshot(hub, cli, named):
    hub.files["config.json"] = json.dumps({"transformers_weights": named}).encode()
    assert "names no safetensors file or index" in cli("pull", NAME, status=1).stderr


def test_a_single_file_wins_over_an_index(hub, pull):
    hub.files |= {"a.safetensors": b"stale", INDEX: index_of("a.safetensors")}
    assert pull() == NEEDED


def test_a_cache_with_only_the_stale_shards_gets_the_single_file(
    hub, cli, start, real_model, cache
):
    weights = hub.files.pop(WEIGHTS)
    hub.files |= {"a.safetensors": b"stale", INDEX: index_of("a.safetensors")}
    cli("pull", NAME)
    next(cache.glob(f".no_exist/*/{WEIGHTS}")).unlink()
    hub.files[WEIGHTS] = weights
    hub.requests.clear()
    start("batch", NAME).communicate()
    assert hub.downloaded() == {WEIGHTS}


@pytest.mark.parametrize(
    "name", ["../../../x.safetensors", "/x.safetensors", "a\\b.safetensors", "..", "x.py", "", 7]
)
def test_an_index_cannot_name_files_outside_the_snapshot(hub, cli, name):
    hub.files[INDEX] = index_of(name)
    del hub.files[WEIGHTS]
    assert "not a .safetensors file beside it" in cli("pull", NAME, status=1).stderr
    assert hub.requests[-1].file == INDEX


@pytest.mark.parametrize("part", ["etag", "commit"])
def test_headers_cannot_name_files_outside_the_cache(hub, cli, tmp_path, part):
    if part == "etag":
        hub.etags["config.json"] = "../../../escaped"
    else:
        hub.commit = "../../../escaped"
    assert "no valid commit, hash and size" in cli("pull", NAME, status=1).stderr
    assert not list(tmp_path.iterdir())


def test_a_cached_model_opens_without_a_request(hub, cli, real_model):
    first = cli("run", NAME, "Hi", "--max-tokens", 4)
    hub.requests.clear()
    assert cli("run", NAME, "Hi", "--max-tokens", 4).stdout == first.stdout
    assert not hub.requests


@pytest.mark.parametrize("command", [["tokenize"], ["batch", "--random-weights"]])
def test_commands_that_need_no_weights_fetch_none(hub, cli, real_model, command):
    cli(*command, NAME, stdin='{"prompt": "a", "max_tokens": 1}')
    assert "tokenizer.json" in hub.downloaded()
    assert WEIGHTS not in hub.downloaded()


def test_huggingface_hub_uses_our_cache(hub, pull, environment):
    pull()
    hub.requests.clear()
    for settings in (environment, environment | {"HF_HUB_OFFLINE": "1"}):
        paths = python_download(settings, NEEDED)
        assert [Path(path).read_bytes() for path in paths] == list(NEEDED.values())
    assert not hub.downloaded()


def test_we_use_the_cache_of_huggingface_hub(hub, cli, environment):
    folder = Path(python_download(environment, NEEDED)[0]).parent
    hub.requests.clear()
    environment["HF_HUB_OFFLINE"] = "1"
    assert cli("pull", NAME).stdout == f"{folder}\n"
    del environment["HF_HUB_OFFLINE"]
    assert cli("pull", NAME).stdout == f"{folder}\n"
    assert not hub.downloaded()


def test_a_download_waits_for_the_lock_of_huggingface_hub(hub, start, cache):
    from huggingface_hub.utils import WeakFileLock

    blob = cache / "blobs" / etag(WEIGHTS, NEEDED[WEIGHTS])
    lock = cache.parent / ".locks" / cache.name / f"{blob.name}.lock"
    lock.parent.mkdir(parents=True)
    with WeakFileLock(lock):
        process = start("pull", NAME)
        assert b"waiting for another download" in process.stderr.readline()
        blob.write_bytes(NEEDED[WEIGHTS])
    assert process.wait() == 0
    assert WEIGHTS not in hub.downloaded()


def test_ctrl_c_keeps_what_arrived_and_the_next_run_resumes(hub, start, pull, cache, partial):
    hub.cut_after, hub.stalls = 100_000, True
    process = start("pull", NAME)
    while not partial.exists() or partial.stat().st_size < 100_000:
        assert process.poll() is None
        time.sleep(0.01)
    lock = cache.parent / ".locks" / cache.name / f"{partial.stem}.lock"
    with lock.open() as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert not list(cache.glob(f"snapshots/*/{WEIGHTS}"))

    hub.cut_after = None
    assert pull() == NEEDED
    assert hub.requests[-1].range == "bytes=100000-"
    assert not partial.exists()


def test_dropped_connections_are_resumed(hub, pull):
    hub.cut_after = 120_000
    assert pull() == NEEDED
    ranges = [request.range for request in hub.requests if request.server == "cdn"]
    assert ranges == [None, "bytes=120000-", "bytes=240000-"]


@pytest.mark.parametrize("cut_after", [0, 1000])
def test_a_download_that_gets_no_further_gives_up(hub, cli, partial, cut_after):
    hub.cut_after, hub.has_ranges = cut_after, False
    said = cli("pull", NAME, status=1, variables={"HF_HUB_DOWNLOAD_TIMEOUT": 1}).stderr
    assert f"downloading {WEIGHTS}: cannot reach the hub" in said
    assert (said.count("Trying again"), partial.stat().st_size) == (8, cut_after)


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize(
    "left",
    [NEEDED[WEIGHTS][:500], NEEDED[WEIGHTS], b"wrong", bytes(400_000)],
    ids=["part", "whole", "wrong", "too-long"],
)
def test_whatever_an_earlier_run_left_the_file_is_right(hub, pull, partial, left, has_ranges):
    partial.write_bytes(left)
    hub.has_ranges = has_ranges
    assert pull() == NEEDED


@pytest.mark.parametrize("name", ["config.json", WEIGHTS])
@pytest.mark.parametrize(("size_change", "words"), [(0, "hash"), (5, "more than"), (-5, "sent")])
def test_a_damaged_file_never_enters_the_cache(hub, cli, cache, name, size_change, words):
    hub.damaged[name] = bytes(len(NEEDED[name]) + size_change)
    message = cli("pull", NAME, status=1).stderr
    assert name in message
    assert words in message
    assert not list(cache.glob(f"blobs/{etag(name, NEEDED[name])}*"))


def test_an_empty_file_is_a_file(hub, pull):
    hub.files["chat_template.jinja"] = b""
    assert pull() == NEEDED | {"chat_template.jinja": b""}


@pytest.mark.parametrize("name", ["chat_template.json", "processor_config.json"])
def test_a_processor_s_template_is_fetched_if_the_tokenizer_has_none(hub, pull, name):
    own = {"tokenizer_config.json": b'{"chat_template": "own"}'}
    processors = {name: b'{"chat_template": "other"}'}
    hub.files |= own | processors
    assert pull() == NEEDED | own
    hub.commit = "b" * 40
    hub.files |= NEEDED
    assert pull() == NEEDED | processors


def test_pull_repairs_a_truncated_blob(pull, cache):
    pull()
    next(cache.glob(f"snapshots/*/{WEIGHTS}")).write_bytes(b"short")
    assert pull() == NEEDED


def test_pull_follows_the_branch_and_a_failed_update_loses_nothing(hub, cli, pull, environment):
    pull()
    hub.commit = "b" * 40
    hub.files[WEIGHTS], hub.damaged[WEIGHTS] = b"newer", b"wrong"
    cli("pull", NAME, status=1)
    environment["HF_HUB_OFFLINE"] = "1"
    assert pull() == NEEDED
    del environment["HF_HUB_OFFLINE"], hub.damaged[WEIGHTS]
    assert pull()[WEIGHTS] == b"newer"


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/7", "a" * 40])
def test_a_revision_is_fetched_and_found_again_offline(hub, pull, environment, revision):
    hub.branches = [revision]
    assert pull(f"{NAME}@{revision}") == NEEDED
    environment["HF_HUB_OFFLINE"] = "true"
    assert pull(f"{NAME}@{revision}") == NEEDED


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_and_never_to_the_cdn(hub, pull, environment, source):
    if source == "variable":
        environment["HF_TOKEN"] = "made-up"
    else:
        Path(environment["HF_HOME"]).mkdir()
        Path(environment["HF_HOME"], "token").write_bytes(b"made-up\r\n")
    pull()
    tokens = {(request.server, request.token) for request in hub.requests}
    assert tokens == {("hub", "Bearer made-up"), ("cdn", None)}


def test_hf_hub_cache_wins_over_hf_home(cli, environment, tmp_path):
    environment |= {"HOME": str(tmp_path), "HF_HUB_CACHE": "~/else where"}
    assert cli("pull", NAME).stdout.startswith(f"{tmp_path}/else where/models--owner--model/")


@pytest.mark.parametrize(
    ("name", "refusal", "words"),
    [
        (NAME, (401, "GatedRepo"), ["gated", "Accept its terms", "HF_TOKEN"]),
        ("owner/other", None, ["no such model", "HF_TOKEN"]),
        (f"{NAME}@nope", None, ['no branch, tag or commit "nope"']),
    ],
)
def test_a_refusal_is_explained(hub, cli, name, refusal, words):
    hub.refusals = [refusal] if refusal else []
    message = cli("pull", name, status=1).stderr
    assert all(word in message for word in [name, *words]), message


@pytest.mark.parametrize("missing", ["config.json", "tokenizer.json", WEIGHTS])
def test_a_repository_that_lacks_a_needed_file_says_which(hub, cli, missing):
    del hub.files[missing]
    assert f"has no {missing}" in cli("pull", NAME, status=1).stderr
    assert WEIGHTS not in hub.downloaded()


def test_a_passing_server_error_is_retried(hub, pull):
    hub.refusals = [(503, "")]
    assert pull() == NEEDED


@pytest.mark.parametrize("trouble", ["closed", "failing", "silent"])
def test_a_hub_out_of_reach_names_the_ways_out(hub, cli, environment, trouble):
    environment["HF_HUB_DOWNLOAD_TIMEOUT"] = "1000"
    hub.is_silent = trouble == "silent"
    hub.refusals = [(503, "")] * 10
    if trouble == "closed":
        hub.close()
    message = cli("pull", NAME, status=1).stderr
    assert all(word in message for word in ("HF_ENDPOINT", "HTTPS_PROXY", "local folder"))


def test_a_hub_out_of_reach_falls_back_on_the_cache(hub, cli):
    folder = cli("pull", NAME).stdout
    hub.close()
    done = cli("pull", NAME)
    assert done.stdout == folder
    assert "warning: using the cached" in done.stderr


def test_offline_mode_sends_nothing(hub, cli, environment):
    environment["HF_HUB_OFFLINE"] = "1"
    assert "HF_HUB_OFFLINE" in cli("pull", NAME, status=1).stderr
    assert not hub.requests


def test_a_folder_wins_over_a_hub_name(hub, cli, tmp_path):
    (tmp_path / NAME).mkdir(parents=True)
    assert cli("pull", NAME).stdout == f"{NAME}\n"
    assert not hub.requests


@pytest.mark.parametrize("path", ["./a", "../a", "/a/b", "~/a", "a/b/", "a/b/c", "a", "here/a", ""])
def test_a_missing_path_is_not_sent_to_the_hub(hub, cli, tmp_path, path):
    (tmp_path / "here").mkdir()
    assert "no model folder" in cli("pull", path, status=1).stderr
    assert not hub.requests


def test_vllms_flags_choose_the_revision_the_token_and_the_cache(hub, pull, cli, tmp_path):
    hub.branches = ["v2"]
    flags = ["--revision", "v2", "--hf-token", "made-up", "--download-dir", tmp_path / "there"]
    assert Path(cli("pull", NAME, *flags).stdout.strip()).is_relative_to(tmp_path / "there")
    assert {it.token for it in hub.requests if it.server == "hub"} == {"Bearer made-up"}


def test_a_revision_cannot_leave_the_cache(hub, cli):
    cli("pull", f"{NAME}@../../x", status=2)
    assert not hub.requests

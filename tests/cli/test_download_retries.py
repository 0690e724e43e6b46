"""A download outlasts a busy hub and a bad network, and a cached model waits for neither."""

import itertools
import random
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.cli.mock_hub import NAME

WEIGHTS = "model.safetensors"
CONTENT = random.Random(0).randbytes(300_000)
NOON = "Tue, 01 Jan 2019 12:00:%02d GMT"
# Stands in for the resolver: the first two look-ups of a name fail, and the rest give loopback.
FLAKY_RESOLVER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints,
                struct addrinfo **found)
{
    static int calls;
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return name[0] == 'c' && calls++ < 2 ? EAI_AGAIN : real("127.0.0.1", port, hints, found);
}
"""


@pytest.fixture(autouse=True)
def hub_files(hub):
    hub.files = {"config.json": b"{}", "tokenizer.json": b"{}", WEIGHTS: CONTENT}


@pytest.fixture
def pull(cli):
    """pull() checks the weights that arrived, and gives the log."""

    def run(**options):
        done = cli("pull", NAME, **options)
        assert Path(done.stdout.strip(), WEIGHTS).read_bytes() == CONTENT
        return done.stderr

    return run


@pytest.fixture
def partly_cached(hub, cli, model, environment):
    """A cached model, of whose optional files the cache knows nothing."""
    hub.files = {path.name: path.read_bytes() for path in model.iterdir()}
    cli("pull", NAME)
    shutil.rmtree(next(Path(environment["HF_HOME"]).glob("hub/*/.no_exist")))
    hub.requests.clear()


def pauses(log):
    return [float(seconds) for seconds in re.findall(r"Trying again in (\S+) s", log)]


def busy(status, value, header="Retry-After"):
    return status, "", {header: value}


@pytest.mark.parametrize(
    ("place", "refusal"),
    [
        ("hub", busy(429, "1")),
        ("cdn", busy(503, NOON % 1)),
        ("hub", busy(429, '"resolvers";r=0;t=1', "RateLimit")),
    ],
)
def test_the_wait_that_the_server_asks_for_is_kept(hub, pull, place, refusal):
    hub.date = NOON % 0
    (hub.refusals if place == "hub" else hub.cdn_faults).append(refusal)
    assert pauses(pull()) == [1]
    refused, repeated, *_ = (request for request in hub.requests if request.server == place)
    assert repeated.time - refused.time >= 1


@pytest.mark.parametrize("value", ["0", "-5", "soon", "", "1e9", NOON % 0])
def test_a_wait_that_is_past_or_unreadable_gives_the_usual_pause(hub, pull, value):
    hub.refusals = [busy(429, value)]
    assert pauses(pull()) == [0.25]


@pytest.mark.parametrize("value", ["601", "9" * 40, "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_wait_past_the_limit_is_refused_at_once(hub, cli, value):
    hub.refusals = [busy(429, value)]
    said = cli("pull", NAME, status=1).stderr
    assert all(words in said for words in ("HTTP 429", "600 s at most", "Try again later"))
    assert len(hub.requests) == 1


def test_ctrl_c_ends_a_wait(hub, start):
    hub.refusals = [busy(429, "500")]
    process = start("pull", NAME)
    assert pauses(process.stderr.readline().decode()) == [500]
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130


def test_failed_reconnects_back_off_and_go_on_from_the_bytes_that_came(hub, pull):
    hub.cdn_faults = [100_000, "reset", 0, (502, ""), 50_000, "reset"]
    assert pauses(pull()) == [0.25, 0.5, 1, 0.25]
    ranges = [request.range for request in hub.requests if request.server == "cdn"]
    assert ranges == [None, *["bytes=100000-"] * 4, *["bytes=150000-"] * 2]


def test_a_server_without_ranges_may_be_cut_off_too(hub, pull):
    hub.has_ranges, hub.cdn_faults = False, [100_000, 50_000, 200_000]
    assert pauses(pull()) == [0.25]


def test_the_first_request_is_retried_too(hub, pull):
    hub.refusals = ["reset", "reset"]
    assert pauses(pull()) == [0.25, 0.5]


def test_refused_connections_are_outlasted(hub, start):
    hub.cdn.shutdown()
    hub.cdn.server_close()
    process = start("pull", NAME)
    retries = (line for line in process.stderr if b"Trying again" in line)
    assert len(list(itertools.islice(retries, 2))) == 2
    hub.cdn, _ = hub.serve("localhost", hub.cdn.server_port)
    assert Path(process.stdout.read().decode().strip(), WEIGHTS).read_bytes() == CONTENT


def test_failed_look_ups_are_outlasted(hub, pull, tmp_path):
    resolver = tmp_path / "resolver.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-ldl", "-o", resolver]
    subprocess.run(command, input=FLAKY_RESOLVER, text=True, check=True)
    hub.cdn_url = hub.cdn_url.replace("localhost", "cdn.test")
    assert pull(variables={"LD_PRELOAD": resolver}).count("Could not resolve host") == 2


@pytest.mark.parametrize("fault", ["reset", (503, ""), busy(429, "500")])
def test_a_cached_model_starts_without_a_retry(hub, cli, partly_cached, fault):
    hub.refusals = [fault]
    assert "using the cached" in cli("batch", NAME).stderr
    assert len(hub.requests) == 1


def test_a_cached_model_does_not_start_without_a_file_that_the_hub_has(hub, cli, partly_cached):
    hub.files["added_tokens.json"], hub.damaged["added_tokens.json"] = b"{}", b"[]"
    assert "downloading added_tokens.json" in cli("batch", NAME, status=1).stderr


def test_pull_does_not_wait_for_an_absent_hub_if_the_model_is_cached(hub, pull):
    pull()
    hub.close()
    assert pauses(pull()) == []


def test_asking_about_optional_files_brings_no_newer_commit(hub, cli, partly_cached, environment):
    hub.branches.append(hub.commit)
    hub.commit = "b" * 40
    assert "warning" not in cli("batch", NAME).stderr
    assert hub.requests and not hub.downloaded()
    [snapshot] = Path(environment["HF_HOME"]).glob("hub/*/snapshots/*")
    assert snapshot.name == "a" * 40

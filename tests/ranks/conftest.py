"""A tiny model, a cluster that must leave nothing behind, and a proxy for its link."""

import re
import socket

import pytest

from tests.ranks.processes import Cluster, wait_for
from tests.ranks.proxy import Proxy
from tests.ranks.streams import STREAMS, TOKENS, bits


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """checkpoint(**changes) writes, once, a model with 6 heads, 2 KV heads and 331 tokens."""
    from tests.oracle import checkpoints

    folders = {}

    def write(**changes):
        name = repr(changes)
        if name not in folders:
            settings = checkpoints.TINY | {"max_position_embeddings": 2048} | changes
            folders[name] = checkpoints.write(tmp_path_factory.mktemp("model"), settings)
        return folders[name]

    return write


@pytest.fixture(scope="session")
def model(checkpoint):
    return checkpoint()


@pytest.fixture(scope="session")
def undisturbed(batch, model):
    """The streams' bits on two children."""
    replies = batch(model, STREAMS, "--threads", 1, devices="cpu,cpu")
    assert {len(choice["token_ids"]) for each in replies for choice in each["choices"]} == {TOKENS}
    return bits(replies)


@pytest.fixture
def cluster(troupe, model, tmp_path):
    """Fails the test if a process outlives it, or a sanitizer spoke in any of them."""
    # While this is bound and not listening, the leader can have the port but nobody is dealt it.
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        cluster = Cluster(troupe, model, tmp_path, reservation.getsockname()[1])
        yield cluster
        assert cluster.close() == [], "processes were left behind"
    for process in cluster.processes:
        assert not re.search("Sanitizer|runtime error", process.log), process.log


@pytest.fixture
def proxy(cluster):
    proxy = Proxy(cluster.port)
    yield proxy
    proxy.close()


@pytest.fixture
def in_mid_stream(cluster, proxy):
    """in_mid_stream(*flags) gives a leader and a worker whose streams are held half way."""

    def start(*flags):
        proxy.hold_at_step = TOKENS // 2
        leader = cluster.leader(*flags)
        leader.says("waiting on")
        worker = cluster.worker(through=proxy)
        leader.ask(STREAMS)
        wait_for(lambda: proxy.held, lambda: leader.log + worker.log)
        assert leader.replies == []
        return leader, worker

    return start

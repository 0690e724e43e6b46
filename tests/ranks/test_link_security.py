"""Nothing can be read from a worker's link, and whatever is done to its bytes only loses it."""

import struct

import pytest

from tests.ranks.cipher import MAC_BYTES
from tests.ranks.processes import WORKER
from tests.ranks.proxy import HEADER, Kind
from tests.ranks.streams import bits

KEY = "sixteen-byte-key"
DAMAGED = "a frame was damaged or forged on the link"


def flipped(wire, at):
    return wire[:at] + bytes([wire[at] ^ 4]) + wire[at + 1 :]


def once(proxy, kind, damage):
    def tamper(frame, wire):
        if frame.kind != kind:
            return wire
        proxy.tamper = lambda frame, wire: wire
        return damage(wire)

    proxy.tamper = tamper


def recovers(leader, worker, undisturbed):
    assert bits(leader.ends().replies) == undisturbed
    assert leader.stats["group_restarts"] == 1, leader.log
    worker.ends()


@pytest.mark.parametrize("key", [None, KEY], ids=["no-key", "key"])
def test_a_prompt_cannot_be_read_from_the_link(cluster, proxy, key):
    bodies = []
    proxy.key = key
    proxy.alter = lambda frame: bodies.append(frame.body) or frame
    leader, worker = cluster.leader(key=key), cluster.worker(through=proxy, key=key)
    prompt = [101, 7, 250, 33, 18, 99]
    leader.ask([{"prompt": prompt, "max_tokens": 2}])
    leader.ends()
    worker.ends()
    spelt = struct.pack("=6i", *prompt)
    assert any(spelt in body for body in bodies)
    assert len(proxy.received) > sum(map(len, bodies)) and spelt not in proxy.received


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        (Kind.PARTIAL_SUM, lambda wire: flipped(wire, len(wire) - MAC_BYTES - 1)),
        (Kind.ALL_REDUCE, lambda wire: flipped(wire, HEADER.size + MAC_BYTES + 3)),
        (Kind.STEP, lambda wire: flipped(wire, HEADER.size - 3)),
        (Kind.PARTIAL_SUM, lambda wire: wire + wire),
        (Kind.ALL_REDUCE, lambda wire: b""),
    ],
    ids=["bit-of-a-part", "bit-of-a-sum", "bit-of-a-size", "replayed", "dropped"],
)
def test_damage_is_a_lost_link_and_costs_no_bit(in_mid_stream, proxy, undisturbed, kind, damage):
    leader, worker = in_mid_stream()
    once(proxy, kind, damage)
    proxy.release()
    leader.says(f"{WORKER}: .*{DAMAGED}")
    recovers(leader, worker, undisturbed)


@pytest.mark.parametrize("kind", [Kind.GREETING, Kind.JOIN, Kind.PROOF], ids=lambda kind: kind.name)
def test_a_worker_that_has_joined_outlives_a_damaged_handshake(
    in_mid_stream, proxy, undisturbed, kind
):
    leader, worker = in_mid_stream()
    once(proxy, kind, lambda wire: flipped(wire, HEADER.size if kind != Kind.JOIN else -9))
    proxy.links[-1].cut()
    proxy.release()
    worker.says("(cluster key|protocol).*Trying again")
    recovers(leader, worker, undisturbed)

"""Stands between a worker and its leader, and brings a fault at an exact frame.

The frames are those of actors/remote/wire/frames.h. The proxy holds the cluster key, and agrees on
keys with each side by itself, so it can read and alter frames as a faulty rank would."""

import contextlib
import socket
import struct
import threading
from dataclasses import dataclass
from enum import IntEnum

from tests.ranks import cipher
from tests.ranks.cipher import PROOF, PUBLIC_KEY, RECORD_BYTES, Exchange, Records, replaced

HEADER = struct.Struct("=3I")
Kind = IntEnum(
    "Kind",
    "GREETING JOIN CLOSE WELCOME HEARTBEAT LOG PREPARE PREPARED STEP STEP_DONE "
    "PARTIAL_SUM ALL_REDUCE TRANSPORT_FAILED PROOF SNAPSHOT OVERRIDES",
)


@dataclass
class Frame:
    kind: int
    tag: int
    body: bytes

    def __bytes__(self):
        return HEADER.pack(self.kind, self.tag, len(self.body)) + self.body

    def encrypted(self, records):
        starts = range(0, len(self.body), RECORD_BYTES)
        pieces = [bytes(self)[: HEADER.size], *(self.body[i : i + RECORD_BYTES] for i in starts)]
        return b"".join(map(records.encrypt, pieces))


def hang_up(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class End:
    """The proxy's connection with one side."""

    def __init__(self, proxy, connection):
        self.proxy = proxy
        self.socket = connection
        self.stream = connection.makefile("rb")
        self.exchange = Exchange(proxy.key)
        self.incoming = Records()
        self.outgoing = Records()
        self.lock = threading.Lock()

    def read(self, size):
        data = self.stream.read(size)
        self.proxy.received += data
        return data

    def receive(self):
        kind, tag, size = HEADER.unpack(self.incoming.read(self, HEADER.size))
        self.proxy.before_body(kind, size)
        sizes = (min(RECORD_BYTES, size - start) for start in range(0, size, RECORD_BYTES))
        return Frame(kind, tag, b"".join(self.incoming.read(self, each) for each in sizes))

    def send(self, frame):
        with self.lock, contextlib.suppress(OSError):
            self.socket.sendall(self.proxy.tamper(frame, frame.encrypted(self.outgoing)))

    def encrypt(self, incoming, outgoing):
        self.incoming, self.outgoing = map(self.exchange.records, (incoming, outgoing))


class Link:
    """One connection from a worker, with a thread for each direction."""

    def __init__(self, proxy, worker, leader):
        self.proxy = proxy
        self.worker = End(proxy, worker)
        self.leader = End(proxy, leader)
        self.is_silent = False
        self.thread = threading.Thread(target=self.run, daemon=True)

    def handshake(self):
        """Passes on what each side says, under the proxy's own public keys. False if refused."""
        leader, worker = self.leader, self.worker
        greeting = leader.receive().body
        own_greeting = replaced(greeting, PUBLIC_KEY, worker.exchange.public_key)
        worker.send(Frame(Kind.GREETING, 0, own_greeting))
        join = worker.receive().body
        worker.exchange.settle(own_greeting, join, peer=join)
        own_join = replaced(join, PUBLIC_KEY, leader.exchange.public_key)
        leader.exchange.settle(greeting, own_join, peer=greeting)
        proof = leader.exchange.proof(cipher.WORKER_PROOF)
        leader.send(Frame(Kind.JOIN, 0, replaced(own_join, PROOF, proof)))
        if (answer := leader.receive()).kind != Kind.PROOF:
            worker.send(answer)
            return False
        worker.send(
            self.proxy.alter(Frame(Kind.PROOF, 0, worker.exchange.proof(cipher.LEADER_PROOF)))
        )
        leader.encrypt(cipher.TO_WORKER, cipher.TO_LEADER)
        worker.encrypt(cipher.TO_LEADER, cipher.TO_WORKER)
        return True

    def run(self):
        with contextlib.suppress(OSError, EOFError):
            if self.handshake():
                ends = (self.worker, self.leader)
                other = threading.Thread(target=self.pump, args=ends, daemon=True)
                other.start()
                self.pump(self.leader, self.worker)
                other.join()
                return
        self.cut()

    def pump(self, source, sink):
        with contextlib.suppress(OSError, EOFError):
            while True:
                frame = self.proxy.alter(source.receive())
                if frame and not self.is_silent:
                    self.proxy.deliver(frame, sink, is_to_leader=sink is self.leader)
        if not self.is_silent:
            with contextlib.suppress(OSError):
                sink.socket.shutdown(socket.SHUT_WR)

    def cut(self):
        hang_up(self.leader.socket, self.worker.socket)


class Proxy:
    def __init__(self, leader_port):
        self.alter = lambda frame: frame  # None drops it
        self.tamper = lambda frame, wire: wire  # gives the bytes to send in place of a frame's
        self.key = None
        self.received = bytearray()  # from both sides, as it came
        self.before_body = lambda kind, size: None
        self.receive_bytes = None  # what its socket takes from the leader unread
        self.links = []
        self.steps_done = 0
        self.hold_at_step = None
        self.held = []
        self.lock = threading.Lock()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.thread = threading.Thread(target=self.accept, args=[leader_port], daemon=True)
        self.thread.start()

    def accept(self, leader_port):
        with contextlib.suppress(OSError):
            while True:
                worker, leader = self.listener.accept()[0], socket.socket()
                if self.receive_bytes:
                    leader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, self.receive_bytes)
                for each in (worker, leader):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if leader.connect_ex(("127.0.0.1", leader_port)):
                    worker.close()
                    leader.close()
                    continue
                self.links.append(Link(self, worker, leader))
                self.links[-1].thread.start()

    def deliver(self, frame, sink, is_to_leader):
        """From `hold_at_step` on, the worker seems alive but gets no further, so the streams wait
        for as long as the test takes."""
        with self.lock if is_to_leader else contextlib.nullcontext():
            self.steps_done += frame.kind == Kind.STEP_DONE
            is_work = is_to_leader and frame.kind not in (Kind.HEARTBEAT, Kind.CLOSE)
            if is_work and self.hold_at_step and self.steps_done >= self.hold_at_step:
                self.held.append((frame, sink))
                return
            sink.send(frame)

    def release(self):
        with self.lock:
            self.hold_at_step = None
            for frame, sink in self.held:
                sink.send(frame)
            self.held = []

    def close(self):
        hang_up(self.listener)
        self.thread.join()
        self.listener.close()
        for link in self.links:
            link.cut()
            link.thread.join()
            for end in (link.worker, link.leader):
                end.stream.close()
                end.socket.close()

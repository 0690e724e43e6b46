"""Stands between a worker and its leader, and brings a fault at an exact frame.

The frames are those of actors/link/frames.h."""

import contextlib
import socket
import struct
import threading
from dataclasses import dataclass
from enum import IntEnum

HEADER = struct.Struct("=3I")
Kind = IntEnum(
    "Kind",
    "GREETING JOIN FAREWELL WELCOME HEARTBEAT LOG PREPARE PREPARED STEP STEP_DONE PART SUM "
    "COMPLAINT",
)


@dataclass
class Frame:
    kind: int
    tag: int
    body: bytes

    def __bytes__(self):
        return HEADER.pack(self.kind, self.tag, len(self.body)) + self.body


def hang_up(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class Link:
    """One connection from a worker, with a thread for each direction."""

    def __init__(self, proxy, worker, leader):
        self.proxy = proxy
        self.worker = worker
        self.leader = leader
        self.is_silent = False
        self.threads = [
            threading.Thread(target=self.pump, args=ends, daemon=True)
            for ends in ((worker, leader), (leader, worker))
        ]

    def pump(self, source, sink):
        with contextlib.suppress(OSError), source.makefile("rb") as stream:
            while len(header := stream.read(HEADER.size)) == HEADER.size:
                kind, tag, size = HEADER.unpack(header)
                self.proxy.before_body(kind, size)
                frame = Frame(kind, tag, stream.read(size))
                if len(frame.body) < size:
                    break
                frame = self.proxy.alter(frame)
                if frame and not self.is_silent:
                    self.proxy.deliver(frame, sink, is_to_leader=sink is self.leader)
        if not self.is_silent:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)

    def cut(self):
        hang_up(self.leader, self.worker)


class Proxy:
    def __init__(self, leader_port):
        self.alter = lambda frame: frame  # None drops it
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
                for thread in self.links[-1].threads:
                    thread.start()

    def deliver(self, frame, sink, is_to_leader):
        """From `hold_at_step` on, the worker seems alive but gets no further, so the streams wait
        for as long as the test takes."""
        with self.lock if is_to_leader else contextlib.nullcontext():
            self.steps_done += frame.kind == Kind.STEP_DONE
            is_work = is_to_leader and frame.kind not in (Kind.HEARTBEAT, Kind.FAREWELL)
            if is_work and self.hold_at_step and self.steps_done >= self.hold_at_step:
                self.held.append((frame, sink))
                return
            with contextlib.suppress(OSError):
                sink.sendall(bytes(frame))

    def release(self):
        with self.lock:
            self.hold_at_step = None
            for frame, sink in self.held:
                with contextlib.suppress(OSError):
                    sink.sendall(bytes(frame))
            self.held = []

    def close(self):
        hang_up(self.listener)
        self.thread.join()
        self.listener.close()
        for link in self.links:
            link.cut()
            for thread in link.threads:
                thread.join()
            link.worker.close()
            link.leader.close()

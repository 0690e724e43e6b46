"""A hub and its CDN on loopback. It answers as the real hub does, or as a plain mirror."""

import hashlib
import socket
import struct
import threading
import time
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

NAME = "owner/model"
Request = namedtuple("Request", "server method file range token time")


def is_large(name):
    return name.endswith(".safetensors")


def etag(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def refuse(self, status, code, headers=None):
        mirror = self.server.hub.is_mirror
        self.reply(status, {} if mirror else {"X-Error-Code": code} | (headers or {}))

    def date_time_string(self, timestamp=None):
        return self.server.hub.date or super().date_time_string(timestamp)

    def misbehave(self, name, fault):
        """A fault is "reset", the bytes to send before hanging up, or the arguments of `refuse`."""
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
        elif isinstance(fault, int):
            self.send_file(name, {}, fault)
        else:
            self.refuse(*fault)

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server.hub
        route = [unquote(part) for part in self.path.split("/")[1:]]
        name = "/".join(route[1:] if route[0] == "stored" else route[4:])
        place = "cdn" if self.server is hub.cdn else "hub"
        token = self.headers["Authorization"]
        asked = self.headers["Range"]
        hub.requests.append(Request(place, self.command, name, asked, token, time.monotonic()))
        commit = {"X-Repo-Commit": hub.commit}
        if hub.is_silent:
            hub.released.wait()
        elif hub.refusals:
            self.misbehave(name, hub.refusals.pop(0))
        elif self.server is hub.cdn and hub.cdn_faults:
            self.misbehave(name, hub.cdn_faults.pop(0))
        elif self.server is hub.cdn:
            self.send_file(name, {"ETag": '"the-cdn-has-its-own"'})
        elif route[0] == "stored":
            self.send_file(name, commit | {"ETag": f'W/"{etag(name, hub.files[name])}"'})
        elif route[:3] != [*NAME.split("/"), "resolve"]:
            self.refuse(401, "RepoNotFound")
        elif route[3] not in (hub.commit, *hub.branches):
            self.refuse(404, "RevisionNotFound")
        elif name not in hub.files:
            self.refuse(404, "EntryNotFound", commit)
        else:
            self.resolve(name, commit)

    def resolve(self, name, headers):
        hub = self.server.hub
        tag = f'"{hub.etags.get(name) or etag(name, hub.files[name])}"'
        if hub.is_mirror:
            return self.send_file(name, headers | {"ETag": tag})
        headers |= {"X-Linked-Etag": tag, "Location": f"/stored/{quote(name)}"}
        if is_large(name):
            headers["X-Linked-Size"] = len(hub.files[name])
            headers["Location"] = hub.cdn_url + headers["Location"]
        self.reply(302 if is_large(name) else 307, headers, b"Redirecting")

    def send_file(self, name, headers, most=None):
        hub = self.server.hub
        content = hub.files[name]
        if self.command == "GET":
            content = hub.damaged.get(name, content)
        status = 200
        if self.headers["Range"] and hub.has_ranges:
            first = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
            status, content = 206, content[first:]
        is_cut = is_large(name) and hub.cut_after is not None
        headers["Content-Length"] = len(content)
        self.reply(status, headers, content[: hub.cut_after] if is_cut else content[:most])
        if is_cut and hub.stalls and self.command == "GET":
            hub.released.wait()


class MockHub:
    def __init__(self, port, cdn_port):
        self.files = {}
        self.commit = "a" * 40
        self.branches = ["main"]
        self.requests = []

        self.is_mirror = False
        self.has_ranges = True
        self.is_silent = False
        self.refusals = []  # faults for the next requests
        self.cdn_faults = []  # the same, for the CDN alone
        self.date = None  # instead of the true one
        self.etags = {}  # announced instead of the true ones
        self.damaged = {}  # sent instead of the true bytes
        self.cut_after = None  # bytes of a large file that one connection gets
        self.stalls = False  # instead of closing that connection
        self.released = threading.Event()

        self.front, self.url = self.serve("127.0.0.1", port)
        self.cdn, self.cdn_url = self.serve("localhost", cdn_port)

    def serve(self, host, port):
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server, f"http://{host}:{server.server_port}"

    def downloaded(self):
        return {request.file for request in self.requests if request.method == "GET"} - {""}

    def close(self):
        self.released.set()
        for server in (self.front, self.cdn):
            server.shutdown()
            server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

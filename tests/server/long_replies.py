"""Replies that grow fast, from a scripted model that has LONG among its markers."""

import socket

LONG = "x" * 250


def repeating(server, body):
    """The body, with a reply that is the token LONG again and again once the script is over."""
    [token] = server.get("/tokenize", {"prompt": LONG})["tokens"]
    return body | {"logit_bias": {token: 30}}


def assert_dropped_for_not_reading(server, request):
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        client.connect(("127.0.0.1", server.port))
        client.sendall(request)
        server.says("499 .* dropped: .*--max-unread")
        server.reaches(queue_requests=0, kv_blocks_held=0)

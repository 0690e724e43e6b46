"""The server's keys, limits, memory bounds and lifecycle, on the routes of the Responses API."""

import contextlib
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.ranks.processes import TIMEOUT_S, wait_for
from tests.server.client import rest_of
from tests.server.long_replies import LONG, assert_dropped_for_not_reading, repeating
from tests.server.responses import RESPONSES, events_parse, respond, said, stream_check
from tests.server.test_guards import nested

SCRIPT = {"": "A reply of several tokens."}
COUNT = f"{RESPONSES}/input_tokens"
BRIEF = {"input": "Hi", "max_output_tokens": 1}
ENDLESS = {"input": "Hi", "ignore_eos": True}
on_both_posts = pytest.mark.parametrize("path", [RESPONSES, COUNT])
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def server(serve_script):
    limits = ("--max-body", "1M", "--request-memory", "8M")
    server = serve_script(SCRIPT, "--api-key", "a", "--api-key", "b", *limits)
    server.key = "a"
    return server


def status_of(server, method, path, *lines):
    head = "\r\n".join([f"{method} {path} HTTP/1.0", *lines, "", ""])
    return int(rest_of(server.send(head.encode())).split()[1])


def test_every_route_needs_a_key_and_only_reading_is_open_to_other_sites(guarded):
    stored = f"{RESPONSES}/{respond(guarded, 'Hi')['id']}"
    foreign = ("Authorization: Bearer a", "Sec-Fetch-Site: cross-site")
    for method, path in [("POST", RESPONSES), ("POST", COUNT), ("DELETE", stored), ("GET", stored)]:
        assert status_of(guarded, method, path) == 401
        assert status_of(guarded, method, path, "Authorization: Bearer wrong") == 401
        assert status_of(guarded, method, path, *foreign) == (200 if method == "GET" else 403)
    assert guarded.ask(RESPONSES).error(405) and guarded.ask(stored, BRIEF).error(405)
    assert "no such route" in guarded.ask(f"{stored}/input_items").error(404)["message"]
    for odd in ("", "%00", "%FF%0A", "resp_", "x" * 3000):
        guarded.ask(f"{RESPONSES}/{odd}").error(404)


def test_each_key_has_its_own_prefix_cache(server):
    body = BRIEF | {"instructions": "A secret. " * 10}
    answers = [server.ask(RESPONSES, body, {"Authorization": f"Bearer {key}"}) for key in "aab"]
    cached = [answer.json["usage"]["input_tokens_details"]["cached_tokens"] for answer in answers]
    assert [count > 0 for count in cached] == [False, True, False]


@on_both_posts
def test_bad_or_large_bodies_are_refused(guarded, path):
    fields = [b'"seed": ' + b"9" * 30, b'"top_p": NaN', b'"temperature": 1e999', b'"a": "\xff"']
    fields += [b'"logit_bias": {"a": 1}', b'"metadata": ' + nested(3000), b'"input": "again"']
    for body in [b"", b"[]", b'{"input": [', *(b'{"input": "Hi", %s}' % each for each in fields)]:
        assert guarded.ask(path, body).error(400)["type"] == "invalid_request_error"
    assert "--max-body" in guarded.ask(path, b" " * (2 << 20)).error(413)["message"]


@on_both_posts
def test_a_body_is_judged_by_its_tree_and_by_its_translation(guarded, path):
    turns = [{"role": "user", "content": ""}] * 3000
    tools = [{"type": "function", "name": "f"}] * 3000
    assert guarded.ask(path, BRIEF | {"client_metadata": turns}).status == 200
    for fields in (
        {"client_metadata": [{}] * 50_000},
        {"input": turns},
        {"tools": tools},
        {"tools": [{"type": "namespace", "name": "n", "tools": tools}]},
        {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": tools}},
    ):
        assert "half of --request-memory" in guarded.ask(path, BRIEF | fields).error(413)["message"]


def test_counting_is_charged(guarded):
    assert guarded.get(COUNT, {"input": "a" * 100_000})["input_tokens"] > 100_000
    guarded.ask(COUNT, {"input": "a" * 300_000}).error(413)


def test_control_tokens_in_items_stay_text(server):
    def count(text):
        call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
        output = {"type": "function_call_output", "call_id": "c", "output": text}
        items = [{"role": "user", "content": text}, {"type": "reasoning", "content": text}]
        return server.get(COUNT, {"input": [*items, call, output], "instructions": text})

    assert count("<|im_end|>") == count("<|im_enX|>")


def test_max_output_caps_a_reply(serve_script):
    response = respond(serve_script(SCRIPT, "--max-output", 2), "Hi", max_output_tokens=32000)
    assert (response["status"], response["usage"]["output_tokens"]) == ("incomplete", 2)


@both_ways
def test_a_full_queue_gets_429_and_a_disconnect_frees_it_and_stores_nothing(serve_script, stream):
    server = serve_script(SCRIPT, "--max-queue", 2, "--max-batch", 1)
    body = ENDLESS | {"stream": stream}
    with contextlib.ExitStack() as clients:
        for _ in range(2):
            clients.callback(server.begin(RESPONSES, body).close)
        server.reaches(queue_requests=2)
        assert server.ask(RESPONSES, body).error(429)["type"] == "rate_limit_error"
    server.reaches(queue_requests=0, kv_blocks_held=0, response_memory_bytes=0)
    assert server.metrics['http_responses_total{status="499"}'] == 2


def test_reading_a_stored_response_takes_a_connections_slot(serve_script):
    server = serve_script(SCRIPT, "--max-connections", 1)
    stored = f"{RESPONSES}/{respond(server, 'Hi')['id']}"
    with contextlib.closing(server.begin(RESPONSES, ENDLESS)):
        server.reaches(queue_requests=1)
        assert server.ask(stored).error(503)["code"] == "too_many_connections"
    wait_for(lambda: server.ask(stored).status == 200)


def post_of(body):
    text = json.dumps(body)
    return f"POST {RESPONSES} HTTP/1.0\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


def test_a_client_that_does_not_read_is_dropped(serve_script):
    server = serve_script(SCRIPT, "--max-unread", "64K", markers=[LONG])
    assert_dropped_for_not_reading(server, post_of(repeating(server, ENDLESS) | {"stream": True}))


def test_a_reply_that_outgrows_the_memory_fails_alone_even_as_a_stream(serve_script):
    server = serve_script(SCRIPT, "--request-memory", "1M", markers=[LONG])
    body = repeating(server, ENDLESS)
    with server.unharmed():
        assert "half of --request-memory" in server.ask(RESPONSES, body).error(400)["message"]
        sent = rest_of(server.send(post_of(body | {"stream": True})))
    # A client that has fallen behind at that moment is dropped instead.
    if not re.search(rb"event: response.failed\n.*half of --request-memory.*\n\n$", sent):
        server.says("dropped: --request-memory was full")
    server.reaches(queue_requests=0, response_memory_bytes=0)


def test_a_long_reply_is_whole_wherever_its_pieces_end(serve_script):
    server = serve_script(SCRIPT, markers=[LONG])
    body = repeating(server, ENDLESS) | {"max_output_tokens": 1200}
    whole, streamed = (respond(server, stream=stream, **body) for stream in (False, True))
    assert said(whole) == said(streamed) and len(said(whole)[0][1]) > 256 << 10
    assert server.get(f"{RESPONSES}/{streamed['id']}") == streamed


def test_a_conversation_survives_losing_its_earlier_turn_while_it_runs(serve_script):
    server = serve_script(SCRIPT, "--isolate", "-v")
    first = respond(server, "Remember this.")["id"]
    os.kill(server.child(0), signal.SIGSTOP)
    body = {"input": "Hi", "previous_response_id": first, "stream": True}
    running = server.begin(RESPONSES, body).getresponse()
    assert status_of(server, "DELETE", f"{RESPONSES}/{first}") == 200
    assert server.metrics["response_memory_bytes"] == 0
    os.kill(server.child(0), signal.SIGCONT)
    second = stream_check(events_parse(running.read()))
    third = respond(server, "Hi", previous_response_id=second["id"])
    assert third["usage"]["input_tokens"] > second["usage"]["total_tokens"]
    server.ask(f"{RESPONSES}/{first}").error(404)


def test_many_conversations_at_once_in_a_small_store_are_right_or_clearly_gone(serve_script):
    server = serve_script(SCRIPT, "--response-memory", "24K")

    def converse(number):
        """Gives the number of times that its conversation was evicted."""
        body, losses, length = {"input": "x" * number}, 0, 0
        for _ in range(25):
            answer = server.ask(RESPONSES, body)
            if answer.status != 200:
                assert answer.error(400)["code"] == "previous_response_not_found"
                body, losses, length = {"input": "x" * number}, losses + 1, 0
                continue
            assert answer.json["usage"]["input_tokens"] > length + number
            length = answer.json["usage"]["input_tokens"]
            body["previous_response_id"] = answer.json["id"]
        return losses

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(converse, range(1, 7), timeout=4 * TIMEOUT_S)) > 0
    assert 0 < server.metrics["response_memory_bytes"] <= 24 << 10


def test_what_outlasts_the_drain_is_told_why(serve_script):
    server = serve_script(SCRIPT, "--drain-timeout", 0.1)
    whole = server.begin(RESPONSES, ENDLESS)
    stream = server.begin(RESPONSES, ENDLESS | {"stream": True}).getresponse()
    server.reaches(queue_requests=2)
    server.signal(signal.SIGTERM)
    assert "shut down" in events_parse(stream.read())[-1]["response"]["error"]["message"]
    assert whole.getresponse().status == 503
    server.ends(0)


def test_a_server_that_is_loading_has_no_responses_yet(serve_script, address):
    server = serve_script(SCRIPT, "--listen", address, "--replicas", 2, waits=False)
    for path in (RESPONSES, COUNT):
        assert "loading" in server.ask(path, BRIEF).error(503)["message"]
    server.ask(f"{RESPONSES}/resp_1").error(404)
    server.signal(signal.SIGTERM)
    server.ends(143)


def test_the_log_has_a_line_for_each_request_and_nothing_of_the_clients(serve_script):
    server = serve_script(SCRIPT, "--response-memory", 0)
    response = respond(server, "Secret", max_output_tokens=2)
    server.ask(RESPONSES, {"input": "Hi", "previous_response_id": "Secret"}).error(400)
    server.stop()
    count = response["usage"]["input_tokens"]
    server.says(f"POST {RESPONSES} 200 .* prompt={count} cached=0 output=2")
    server.says(f"POST {RESPONSES} 400 .* previous_response_not_found")
    assert "Secret" not in server.log and response["store"] is False

"""The server's keys, limits, memory bounds and lifecycle, on the routes of the Messages API."""

import contextlib
import json
import signal

import pytest

from tests.server.client import HELLO, rest_of
from tests.server.long_replies import LONG, assert_dropped_for_not_reading, repeating
from tests.server.messages_client import (
    COUNT,
    MESSAGES,
    assistant,
    count_of,
    error_of,
    events_parse,
    message_of,
    user,
)
from tests.server.test_guards import BAD_BODIES

SCRIPT = {"": "A reply of several tokens."}
BRIEF = {"messages": HELLO, "max_tokens": 1}
ENDLESS = {"messages": HELLO, "ignore_eos": True}
on_both_routes = pytest.mark.parametrize("path", [MESSAGES, COUNT])


@pytest.fixture(scope="module")
def server(serve_script):
    limits = ("--max-body", "1M", "--max-headers", "4K", "--request-memory", "8M")
    server = serve_script(SCRIPT, "--api-key", "a", "--api-key", "b", *limits)
    server.key = "a"
    return server


@on_both_routes
def test_a_key_is_needed_in_either_header(guarded, path):
    for headers in ({}, {"x-api-key": "wrong"}, {"Authorization": "Bearer wrong"}):
        assert error_of(guarded.ask(path, BRIEF, headers), 401)["type"] == "authentication_error"
    versions = {"anthropic-version": "2023-06-01", "anthropic-beta": "one-2025-01-01,another"}
    for headers in ({"x-api-key": "b"}, {"Authorization": "Bearer b"}):
        assert guarded.ask(path + "?beta=true", BRIEF, headers | versions).status == 200


def test_each_key_has_its_own_prefix_cache(server):
    body = BRIEF | {"system": "A secret. " * 10}
    usages = [server.ask(MESSAGES, body, {"x-api-key": key}).json["usage"] for key in "aab"]
    assert [usage["cache_read_input_tokens"] > 0 for usage in usages] == [False, True, False]


def test_bad_bodies_get_400(serve_script):
    server = serve_script(SCRIPT)
    with server.unharmed():
        for body in BAD_BODIES.values():
            assert error_of(server.ask(MESSAGES, body), 400)["type"] == "invalid_request_error"


@on_both_routes
def test_what_is_too_large_or_from_another_site_is_refused(guarded, path):
    key = {"x-api-key": "a"}
    assert "--max-body" in error_of(guarded.ask(path, b" " * (2 << 20)), 413)["message"]
    answer = guarded.ask(path, BRIEF, key | {"A": "a" * 5000})
    assert "--max-headers" in error_of(answer, 431)["message"]
    answer = guarded.ask(path, BRIEF, key | {"Sec-Fetch-Site": "cross-site"})
    assert error_of(answer, 403)["type"] == "permission_error"
    error_of(guarded.ask(path), 405)


@on_both_routes
def test_a_body_is_judged_by_its_tree_and_by_its_translation(guarded, path):
    def empty_turns(count):
        return BRIEF | {"messages": [user(), assistant()] * (count // 2)}

    assert guarded.ask(path, empty_turns(300)).status == 200
    as_metadata = BRIEF | {"metadata": empty_turns(2600)}
    assert guarded.ask(path, as_metadata).status == 200
    for body in (empty_turns(2600), BRIEF | {"metadata": [{}] * 50_000}):
        assert "half of --request-memory" in error_of(guarded.ask(path, body), 413)["message"]


def test_counting_is_charged(guarded):
    assert count_of(guarded, {"messages": [user("a" * 100_000)]}) > 100_000
    error_of(guarded.ask(COUNT, {"messages": [user("a" * 300_000)]}), 413)


def test_a_timeout_is_a_status_or_the_last_event(guarded):
    body = ENDLESS | {"timeout": 0.2}
    assert error_of(guarded.ask(MESSAGES, body), 504)["type"] == "timeout_error"
    answer = guarded.ask(MESSAGES, body | {"stream": True})
    is_late = answer.status == 200  # on a busy machine, time may run out before the stream begins
    error = events_parse(answer.body)[-1]["error"] if is_late else error_of(answer, 504)
    assert error["type"] == "timeout_error"


def test_text_arrives_while_the_request_runs(server):
    with contextlib.closing(server.begin(MESSAGES, ENDLESS | {"stream": True})) as connection:
        assert any(b"text_delta" in line for line in connection.getresponse())
        assert server.metrics["queue_requests"] == 1
    server.reaches(queue_requests=0)


def test_max_output_caps_a_reply(serve_script):
    message = message_of(serve_script(SCRIPT, "--max-output", 2), BRIEF | {"max_tokens": 32000})
    assert (message["stop_reason"], message["usage"]["output_tokens"]) == ("max_tokens", 2)


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_gets_429_and_a_disconnect_frees_it(serve_script, stream):
    server = serve_script(SCRIPT, "--max-queue", 2, "--max-batch", 1)
    body = ENDLESS | {"stream": stream}
    with contextlib.ExitStack() as clients:
        for _ in range(2):
            clients.callback(server.begin(MESSAGES, body).close)
        server.reaches(queue_requests=2)
        answer = server.ask(MESSAGES, body)
        assert error_of(answer, 429)["type"] == "rate_limit_error" and answer.headers["Retry-After"]
    server.reaches(queue_requests=0, kv_blocks_held=0)
    assert server.metrics['http_responses_total{status="499"}'] == 2


def test_a_client_that_does_not_read_is_dropped(serve_script):
    server = serve_script(SCRIPT, "--max-unread", "64K", markers=[LONG])
    body = json.dumps(repeating(server, ENDLESS) | {"stream": True})
    request = f"POST {MESSAGES} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    assert_dropped_for_not_reading(server, request.encode())


def test_a_whole_reply_that_outgrows_the_memory_fails_alone(serve_script):
    server = serve_script(SCRIPT, "--request-memory", "1M", markers=[LONG])
    body = repeating(server, ENDLESS)
    with server.unharmed():
        assert "half of --request-memory" in error_of(server.ask(MESSAGES, body), 400)["message"]


def test_a_slow_sender_is_cut_off_in_this_apis_form(serve_script):
    server = serve_script(SCRIPT, "--client-timeout", 0.2)
    answer = rest_of(server.send(f"POST {MESSAGES} HTTP/1.1\r\nContent-Length: 9\r\n\r\n".encode()))
    assert answer.startswith(b"HTTP/1.1 408")
    assert json.loads(answer.split(b"\r\n\r\n")[1])["type"] == "error"


def test_what_outlasts_the_drain_is_told_why(serve_script):
    server = serve_script(SCRIPT, "--drain-timeout", 0.1)
    whole = server.begin(MESSAGES, ENDLESS)
    stream = server.begin(MESSAGES, ENDLESS | {"stream": True}).getresponse()
    server.reaches(queue_requests=2)
    server.signal(signal.SIGTERM)
    error = events_parse(stream.read())[-1]["error"]
    assert error["type"] == "overloaded_error" and "shut down" in error["message"]
    response = whole.getresponse()
    assert (response.status, json.load(response)["error"]) == (503, error)
    server.ends(0)


@on_both_routes
def test_a_server_that_is_loading_is_overloaded(serve_script, address, path):
    server = serve_script(SCRIPT, "--listen", address, "--replicas", 2, waits=False)
    error = error_of(server.ask(path, BRIEF), 503)
    assert error["type"] == "overloaded_error" and "loading" in error["message"]
    server.signal(signal.SIGTERM)
    server.ends(143)


def test_the_log_has_a_line_for_each_request_and_nothing_of_the_clients(serve_script):
    server = serve_script(SCRIPT)
    count = count_of(server, {"messages": [user("Secret")]})
    message_of(server, {"messages": [user("Secret")], "max_tokens": 2}, stream=True)
    error_of(server.ask(MESSAGES, {"messages": [user({"type": "Secret"})]}), 400)
    server.stop()
    server.says(f"POST {MESSAGES} 200 .* prompt={count} cached=0 output=2")
    assert f"POST {COUNT} 200" in server.log and f"POST {MESSAGES} 400" in server.log
    assert "Secret" not in server.log

"""--request-memory: what it covers, who gives way when it is full, and replies in pieces."""

import asyncio
import contextlib
import json
import select

import pytest

from bench.serving import chunks_parse, stream_open
from tests.ranks.processes import TIMEOUT_S, wait_for
from tests.server.client import CHAT, COMPLETIONS, ENDLESS, HELLO

MIB = 1 << 20
SCORED = {"prompt": "Scored " * 100, "prompt_logprobs": 20, "max_tokens": 1}


@pytest.fixture(scope="module")
def server(serve_for_module):
    server = serve_for_module("--request-memory", "8M", "--api-key", "a", "--api-key", "b")
    server.key = "a"
    return server


@pytest.fixture
def clients(server):
    """Closes them, after which all the memory must come back."""
    with contextlib.ExitStack() as stack:
        yield stack
    wait_for(lambda: server.metrics["request_memory_bytes"] < 1024, lambda: server.metrics)
    server.reaches(queue_requests=0)


def upload_start(server, sent, key="a", size=MIB):
    head = f"POST {COMPLETIONS} HTTP/1.1\r\nAuthorization: Bearer {key}\r\nContent-Length: {size}"
    return server.send(f"{head}\r\n\r\n".encode() + b" " * sent)


def answered(sockets):
    return select.select(sockets, [], [], 0)[0]


def test_unfinished_uploads_give_way_to_each_other_and_to_a_small_request(server, clients):
    with server.unharmed():
        uploads = [clients.enter_context(upload_start(server, MIB - 1)) for _ in range(20)]
        wait_for(lambda: len(answered(uploads)) >= 12)
    for upload in answered(uploads):
        answer = upload.recv(4096)
        assert answer.startswith(b"HTTP/1.1 429") and b"--request-memory, 8.0 MiB" in answer
    figures = server.metrics
    assert MIB < figures["request_memory_bytes"] <= figures["request_memory_limit_bytes"] == 8 * MIB
    assert figures["request_memory_evictions_total"] >= 12


def test_the_key_that_holds_the_most_gives_way_even_to_a_larger_body(server, clients):
    other = clients.enter_context(upload_start(server, MIB - 1, key="b"))
    uploads = [clients.enter_context(upload_start(server, MIB // 4)) for _ in range(60)]
    wait_for(lambda: len(answered(uploads)) >= 32)
    assert not answered([other])


@pytest.mark.parametrize("path", [COMPLETIONS, CHAT, "/mii/tiny", "/tokenize", "/detokenize"])
def test_a_body_is_judged_by_its_tree(server, clients, path):
    objects = b'{"a": [%s]}' % b",".join([b"{}"] * 50_000)
    assert "4.0 MiB, half of --request-memory" in server.ask(path, objects).error(413)["message"]
    as_text = json.dumps({"a": '\\"' + objects.decode()}).encode()
    server.ask(path, as_text).error(400)


def test_tokenizing_and_spelling_are_charged(server, clients):
    assert server.get("/tokenize", {"prompt": "a" * 100_000})["count"] == 100_000
    assert server.ask("/tokenize", {"prompt": "a" * 300_000}).error(413)["code"] == "too_large"
    [long_token] = server.get("/tokenize", {"prompt": "</tool_call>"})["tokens"]
    assert len(server.get("/detokenize", {"tokens": [1] * 50_000})["prompt"]) == 50_000
    server.ask("/detokenize", {"tokens": [long_token] * 50_000}).error(413)


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": ["a"] * 2048, "n": 128},
        {"prompt": ["a"] * 500, "logprobs": 20},
        {"prompt": "a", "n": 128, "ignore_eos": True},
        {"prompt": "a", "n": 128, "logprobs": 20, "min_tokens": 500},
        {"prompt": ["a" * 500] * 100, "prompt_logprobs": 20, "max_tokens": 1},
        {"prompt": "a" * 20_000, "prompt_logprobs": 20, "max_tokens": 1, "stream": True},
    ],
)
def test_a_reply_that_could_never_fit_is_refused_with_the_limit(server, clients, body):
    before = server.metrics["output_tokens_total"]
    assert (
        "4.0 MiB, half of --request-memory" in server.ask(COMPLETIONS, body).error(400)["message"]
    )
    assert server.metrics["output_tokens_total"] == before


def test_a_reply_that_outgrows_the_memory_fails_alone(serve):
    server = serve("--request-memory", "1M")
    body = {"prompt": "a", "n": 16, "logprobs": 20, "logit_bias": {"1": 100}}
    with server.unharmed():
        assert "half of --request-memory" in server.ask(COMPLETIONS, body).error(400)["message"]


def test_requests_without_a_limit_reserve_nothing(server, clients):
    body = {"messages": HELLO, "n": 8, "logprobs": True, "top_logprobs": 20, "temperature": 1}
    body |= {"logit_bias": {"261": 4}}  # the end token, so that answers are short
    connections = [server.begin(CHAT, body) for _ in range(50)]
    for connection in connections:
        clients.callback(connection.close)
        assert len(json.load(connection.getresponse())["choices"]) == 8


def test_what_a_list_shares_is_stored_once(server, clients):
    body = {"prompt": ["a"] * 2048, "max_tokens": 1, "cache_salt": "x" * 400_000}
    assert len(server.get(COMPLETIONS, body)["choices"]) == 2048


@pytest.mark.parametrize("scores", [{}, {"prompt_logprobs": None, "echo": True, "logprobs": 20}])
def test_a_reply_may_be_larger_than_the_memory(server, clients, scores):
    [alone] = server.get(COMPLETIONS, SCORED | scores)["choices"]
    answer = server.ask(COMPLETIONS, SCORED | scores | {"n": 32})
    assert len(answer.body) > 8 * MIB
    assert answer.json["choices"] == [alone | {"index": index} for index in range(32)]


def test_unread_replies_stay_small_and_can_still_be_read(server, clients):
    connections = [server.begin(COMPLETIONS, SCORED | {"n": 128}) for _ in range(8)]
    responses = []
    for connection in connections:
        clients.callback(connection.close)
        responses.append(connection.getresponse())
    assert 8 * 700 * 21 * 8 < server.metrics["request_memory_bytes"] < 8 * MIB
    with server.unharmed():
        assert all(response.read(MIB).count(b"decoded_token") > 10_000 for response in responses)


def test_a_stream_that_is_not_read_gives_way(serve):
    server = serve("--request-memory", "2M", "--client-timeout", 10 * TIMEOUT_S)
    with asyncio.run(stream_open(server.port, ENDLESS | {"logprobs": 20}, window=2048)):
        server.says("499 .* dropped: --request-memory was full")
        server.reaches(queue_requests=0, connections=1)


def test_a_burst_does_not_make_a_reader_slow(serve):
    server = serve("--max-unread", "64K")
    body = SCORED | {"max_tokens": 20, "ignore_eos": True, "n": 4, "stream": True}
    chunks = chunks_parse(server.ask(COMPLETIONS, body).body)
    scores = [chunk["choices"][0].get("prompt_logprobs") for chunk in chunks]
    assert [len(each) for each in scores if each] == [700] * 4


def test_long_text_is_escaped_whole_wherever_its_pieces_end(server, clients):
    for shift in range(4):
        text = "a" * shift + '😀你"\\\n\0é' * 600
        body = {"prompt": text, "echo": True, "max_tokens": 0}
        tokens = server.get("/tokenize", {"prompt": text})["tokens"]
        assert server.get("/detokenize", {"tokens": tokens}) == {"prompt": text}
    assert server.get(COMPLETIONS, body)["choices"][0]["text"] == text

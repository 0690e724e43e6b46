"""Stored responses: who finds them, what they cost, and which are evicted."""

import contextlib
import copy

import openai
import pytest

from tests.ranks.processes import wait_for
from tests.server.responses import RESPONSES, respond, response_check, said

SCRIPT = {"": "Hello there.", "secret": "I remember."}
LIMIT = 256 << 10
NOTE = {"note": "x" * 10_000}  # metadata, which is stored but is not in the prompt
KEYS = ("--api-key", "a", "--api-key", "b")


@pytest.fixture(scope="module")
def shared(serve_script):
    return serve_script(SCRIPT, *KEYS, "--response-memory", LIMIT, "--request-memory", "8M")


def with_key(server, key):
    view = copy.copy(server)
    view.key = key
    return view


@pytest.fixture
def server(shared):
    return with_key(shared, "a")


@pytest.fixture
def other(shared):
    return with_key(shared, "b")


@pytest.fixture
def store(server):
    """store(client, input, **fields) gives a response's id. Afterwards all memory must be back."""
    made = []

    def ask(client, input="Hi", **fields):
        made.append((client, respond(client, input, **fields)["id"]))
        return made[-1][1]

    yield ask
    for client, id in made:
        delete(client, id)
    assert used(server) == 0
    wait_for(lambda: server.metrics["request_memory_bytes"] < 1024)


def delete(client, id):
    with contextlib.closing(client.connect()) as connection:
        headers = {"Authorization": f"Bearer {client.key}"}
        connection.request("DELETE", f"{RESPONSES}/{id}", headers=headers)
        return connection.getresponse().status


def is_kept(client, id):
    return client.ask(f"{RESPONSES}/{id}").status == 200


def used(server):
    return server.metrics["response_memory_bytes"]


def absence_check(client, id):
    error = client.ask(RESPONSES, {"input": "Hi", "previous_response_id": id}).error(400)
    assert (error["code"], error["param"]) == (
        "previous_response_not_found",
        "previous_response_id",
    )
    assert id in error["message"] and "--response-memory" in error["message"]
    item = id.replace("resp_", "msg_") + "_0"
    assert item in client.ask(RESPONSES, {"input": [{"id": item}]}).error(400)["message"]
    assert id in client.ask(f"{RESPONSES}/{id}").error(404)["message"]
    assert delete(client, id) == 404


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_is_read_back_until_it_is_deleted(server, stream):
    response = respond(server, "Hi", stream, instructions="Be brief.")
    assert response_check(server.get(f"{RESPONSES}/{response['id']}")) == response
    with server.official("a") as client:
        assert client.responses.retrieve(response["id"]).output_text == "Hello there."
        with pytest.raises(openai.BadRequestError, match="cannot be streamed"):
            client.responses.retrieve(response["id"], stream=True)
        deleted = client.responses.with_raw_response.delete(response["id"]).http_response.json()
    assert deleted == {"id": response["id"], "object": "response", "deleted": True}
    absence_check(server, response["id"])


def test_store_false_keeps_nothing_but_may_continue(server, store):
    first = store(server, "secret")
    before = used(server)
    second = respond(server, "Hi", store=False, previous_response_id=first)
    assert said(second) == [("message", "I remember.")] and second["store"] is False
    assert used(server) == before
    absence_check(server, second["id"])


def test_a_key_finds_only_its_own(server, other, store):
    id = store(server, "secret")
    absence_check(other, id)
    thought = {"type": "reasoning", "id": id.replace("resp_", "rs_") + "_0", "summary": []}
    count = f"{RESPONSES}/input_tokens"
    assert other.get(count, {"input": [thought], "instructions": "a"}) == other.get(
        count, {"instructions": "a"}
    )
    assert is_kept(server, id)


def test_a_deleted_response_stays_in_the_conversations_that_continue_it(server, store):
    first = store(server, "secret")
    second = store(server, previous_response_id=first)
    body = {"input": "Hi", "previous_response_id": second}
    count = server.get(f"{RESPONSES}/input_tokens", body)
    assert delete(server, first) == 200
    absence_check(server, first)
    assert server.get(f"{RESPONSES}/input_tokens", body) == count


def test_each_turn_of_a_chain_costs_the_same_and_instructions_are_stored_once(server, store):
    instructions = "Be brief. " * 400
    sizes, id = [0], None
    for _ in range(40):
        id = store(server, instructions=instructions, previous_response_id=id)
        sizes.append(used(server))
    first, *later = (after - before for before, after in zip(sizes, sizes[1:], strict=False))
    assert first > len(instructions) and max(later) < 2000 and max(later) - min(later) < 10
    assert server.get(f"{RESPONSES}/{id}")["instructions"] == instructions


def test_the_least_recently_used_is_evicted(server, store):
    read, continued, forgotten = (store(server, metadata=NOTE) for _ in range(3))
    evictions = server.metrics["response_memory_evictions_total"]
    for _ in range(30):
        store(server, metadata=NOTE, previous_response_id=continued)
        assert is_kept(server, read) and used(server) <= LIMIT
    absence_check(server, forgotten)
    assert is_kept(server, continued) and used(server) > LIMIT - 12_000
    assert server.metrics["response_memory_evictions_total"] >= evictions + 10


def test_a_key_borrows_what_is_free_but_evicts_nothing_within_anothers_share(server, other, store):
    borrowed = [store(other, metadata=NOTE) for _ in range(20)]
    assert all(is_kept(other, id) for id in borrowed)
    own = [store(server, metadata=NOTE) for _ in range(40)]
    for client, ids in ((other, borrowed), (server, own)):
        kept = [is_kept(client, id) for id in ids]
        assert kept == sorted(kept) and sum(kept) in (11, 12)  # each takes about 11,000 bytes


def test_a_response_that_cannot_fit_says_so_and_evicts_nothing(server, store):
    small = store(server)
    response = respond(server, "Hi", metadata={"note": "x" * LIMIT})
    assert response["store"] is False and said(response) == [("message", "Hello there.")]
    absence_check(server, response["id"])
    assert is_kept(server, small)


def test_what_a_small_body_refers_to_is_charged(server, store):
    item = store(server).replace("resp_", "msg_") + "_0"
    greeting = {"role": "assistant", "content": "Hello there."}
    count = f"{RESPONSES}/input_tokens"
    assert server.get(count, {"input": [{"id": item}] * 100}) == server.get(
        count, {"input": [greeting] * 100}
    )
    error = server.ask(RESPONSES, {"input": [{"id": item}] * 1500}).error(413)
    assert "half of --request-memory" in error["message"]

    blanks = [{"type": "reasoning", "summary": []}] * 800
    id = store(server, blanks, instructions="Hi")
    id = store(server, blanks, instructions="Hi", previous_response_id=id)
    error = server.ask(RESPONSES, {"input": blanks, "previous_response_id": id}).error(413)
    assert "half of --request-memory" in error["message"]

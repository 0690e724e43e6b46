"""Small chats whose template makes a large text."""

import contextlib
import select

import pytest

from tests.server.client import CHAT, COMPLETIONS

TEMPLATE = "{{ messages[0].content }}{{ ' x' * (messages[0].content | int) }}"
AS_B = {"Authorization": "Bearer b"}


def chat(text):
    return {"messages": [{"role": "user", "content": str(text)}]}


@pytest.fixture
def start(serve, tmp_path):
    def with_template(*flags):
        (path := tmp_path / "template.jinja").write_text(TEMPLATE)
        server = serve("--api-key", "a", "--api-key", "b", "--chat-template", path, *flags)
        server.key = "a"
        return server

    return with_template


def test_tokenizing_is_charged_for_the_text_that_a_chat_makes(start):
    server = start("--request-memory", "8M")
    for count in (1, 5_000, 50_000):
        text = f"{count}" + " x" * count
        assert server.get("/tokenize", chat(count)) == server.get("/tokenize", {"prompt": text})
    assert (
        "half of --request-memory" in server.ask("/tokenize", chat(2_000_000)).error(413)["message"]
    )
    assert server.metrics["request_memory_bytes"] < 1024


def test_large_renders_hold_up_no_other_request(start):
    server = start()
    with contextlib.ExitStack() as stack:
        waiting = [
            stack.enter_context(contextlib.closing(server.begin("/tokenize", chat(1_000_000)))).sock
            for _ in range(16)
        ]
        assert server.ask(COMPLETIONS, {"prompt": "a", "max_tokens": 1}, AS_B).status == 200
        assert server.ask("/tokenize", chat(1), AS_B).json["count"] == 3
        assert len(select.select(waiting, [], [], 0)[0]) < 16


def test_a_render_over_the_short_limit_gets_its_own_error(start):
    error = start().ask(CHAT, chat(40_000)).error(400)
    assert "has 80005 tokens" in error["message"]

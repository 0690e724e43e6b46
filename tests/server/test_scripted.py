"""The scripted model, on which other tests rely, says its script."""

import pytest

from tests.server.client import CHAT
from tests.server.scripted import call

CALLS = call("weather", city="Paris") + call("weather", city="北京")
SCRIPT = {
    "": "Hello, wörld 🦙.",
    "Paris": "<think>I need the tool.</think>" + CALLS,
    "sunny": "<think>I need no more.</think>It is warm.",
}


@pytest.fixture(scope="module")
def server(serve_script):
    return serve_script(SCRIPT)


def reply_to(server, text, **fields):
    body = {"messages": [{"role": "user", "content": text}], "keep_markup": True, "max_tokens": 99}
    [choice] = server.get(CHAT, body | {"temperature": 2} | fields)["choices"]
    return choice["message"]["content"]


@pytest.mark.parametrize(
    ("text", "cue"),
    [
        ("Hi", ""),
        ("Paris" + " far" * 500, "Paris"),
        ("Paris sunny", "sunny"),
        ("sunny Paris", "sunny"),
    ],
    ids=["none", "far", "later", "earlier"],
)
def test_the_scripts_last_cue_in_the_prompt_picks_the_reply(server, text, cue):
    assert reply_to(server, text) == SCRIPT[cue]


def test_the_thought_is_left_out_when_thinking_is_off(server):
    assert reply_to(server, "Paris", chat_template_kwargs={"enable_thinking": False}) == CALLS

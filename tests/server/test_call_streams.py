"""Tool calls in a chat's reply, streamed and whole."""

import json

import pytest
from openai.types.chat import ChatCompletionChunk

from tests.server.client import CHAT
from tests.server.scripted import call

LETTER = " ".join(f"word{i}" for i in range(200))
CALLS = [("save", {"text": LETTER}), ("tide", {"port": 'Br"est 港'}), ("now", {})]
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name, _ in CALLS
]
BODY = {"messages": [{"role": "user", "content": "Go"}], "tools": TOOLS}


@pytest.fixture(scope="module")
def server(serve_script):
    calls = "\n".join(call(name, **arguments) for name, arguments in CALLS)
    return serve_script({"": "<think>I need tools.</think>At once." + calls})


def streamed(server, body):
    """The calls' deltas, and the choice that they and the other deltas add up to."""
    deltas, calls, content = [], [], ""
    for chunk in server.chunks(CHAT, body):
        [choice] = ChatCompletionChunk.model_validate(chunk).choices
        content += choice.delta.content or ""
        for delta in choice.delta.tool_calls or []:
            deltas.append(delta)
            opens = delta.index == len(calls)
            assert bool(delta.id) == bool(delta.type) == bool(delta.function.name) == opens
            if opens:
                calls.append({"name": delta.function.name, "arguments": ""})
            assert delta.index == len(calls) - 1
            calls[-1]["arguments"] += delta.function.arguments
    return deltas, (content, calls, choice.finish_reason)


def whole(server, body):
    [choice] = server.get(CHAT, body)["choices"]
    calls = [call["function"] for call in choice["message"].get("tool_calls", [])]
    return choice["message"]["content"] or "", calls, choice["finish_reason"]


def test_a_calls_name_comes_first_and_its_arguments_follow(server):
    deltas, choice = streamed(server, BODY)
    content, calls, reason = choice
    assert (content, reason) == ("At once.", "tool_calls")
    assert [(call["name"], json.loads(call["arguments"])) for call in calls] == CALLS
    assert choice == whole(server, BODY)
    assert len({delta.id for delta in deltas if delta.id}) == len(CALLS)


def test_a_call_that_is_cut_short_has_no_markup(server):
    _, calls, _ = whole(server, BODY)
    arguments = set()
    for max_tokens in range(5, 20):
        body = BODY | {"max_tokens": max_tokens}
        content, cut, reason = whole(server, body)
        assert reason == "length" and "At once.".startswith(content)
        assert streamed(server, body)[1] == (content, cut, reason)
        for part in cut:
            assert part["name"] == "save" and calls[0]["arguments"].startswith(part["arguments"])
            arguments.add(part["arguments"])
    assert len(arguments) > 5  # arguments are given as they are made


def allowed(mode, *names):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_only_allowed_tools_are_called_though_all_are_shown(server, mode):
    body = BODY | {"tool_choice": allowed(mode, "tide", "now"), "max_tokens": 60}
    _, calls, _ = whole(server, body)
    assert calls and {call["name"] for call in calls} <= {"tide", "now"}
    assert server.get("/tokenize", body) == server.get("/tokenize", BODY)


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        (allowed("any", "tide"), '"mode"'),
        (allowed("required"), "allows no tool"),
        (allowed("auto", None), "tools[0]"),
        (allowed("auto", "absent"), "absent"),
    ],
)
def test_a_bad_list_of_allowed_tools_is_refused(server, choice, words):
    error = server.ask(CHAT, BODY | {"tool_choice": choice}).error(400)
    assert error["param"] == "tool_choice" and words in error["message"]


def test_only_a_strict_tool_fails_for_its_schema(server):
    def body(strict):
        text = {"type": ["string", "array"], "uniqueItems": True}
        parameters = {"type": "object", "properties": {"text": text}}
        function = {"name": "save", "parameters": parameters, "strict": strict}
        tools = [{"type": "function", "function": function}]
        return BODY | {"tools": tools, "tool_choice": "required", "max_tokens": 20}

    assert whole(server, body(False))[1][0]["name"] == "save"
    error = server.ask(CHAT, body(True)).error(400)
    assert error["param"] == "tools" and "/properties/text" in error["message"]

"""One conversation gets the same reply through all three APIs, streamed or not."""

import json
from typing import NamedTuple

import pytest

from tests.server import scripted
from tests.server.client import CHAT, HELLO
from tests.server.messages_client import assistant, count_of, message_of, prompt_tokens, user
from tests.server.responses import respond, text_of

SYSTEM = "Be brief."
QUESTION = 'Is it "warm" in Zürich?\n你好'
THOUGHT = "I should look."
REMARK = "One moment."
TOOL = {"name": "weather", "description": "Today's weather."}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ARGUMENTS = {"city": "Zürich"}
LIMIT = 60


class Reply(NamedTuple):
    reasoning: str
    text: str
    calls: list
    prompt_tokens: int
    output_tokens: int


def by_chat(server, result, stream):
    function = {"name": "weather", "arguments": json.dumps(ARGUMENTS)}
    call = {"id": "c1", "type": "function", "function": function}
    messages = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": QUESTION},
        {
            "role": "assistant",
            "content": REMARK,
            "reasoning_content": THOUGHT,
            "tool_calls": [call],
        },
        {"role": "tool", "tool_call_id": "c1", "content": result},
    ]
    tools = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]
    body = {"messages": messages, "tools": tools, "max_tokens": LIMIT}
    if stream:
        *chunks, last = server.chunks(CHAT, body | {"stream_options": {"include_usage": True}})
        pieces = [chunk["choices"][0]["delta"] for chunk in chunks]
    else:
        last = server.get(CHAT, body)
        pieces = [last["choices"][0]["message"]]
    calls = []
    for function in (call["function"] for p in pieces for call in p.get("tool_calls", [])):
        calls += [[function["name"], ""]] if function.get("name") else []
        calls[-1][1] += function.get("arguments", "")
    return Reply(
        *("".join(piece.get(key) or "" for piece in pieces) for key in ("reasoning", "content")),
        [(name, json.loads(arguments)) for name, arguments in calls],
        last["usage"]["prompt_tokens"],
        last["usage"]["completion_tokens"],
    )


def by_responses(server, result, stream):
    call = {"call_id": "c1", "name": "weather", "arguments": json.dumps(ARGUMENTS)}
    items = [
        {"role": "user", "content": QUESTION},
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": THOUGHT}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": REMARK}]},
        {"type": "function_call", **call},
        {"type": "function_call_output", "call_id": "c1", "output": result},
    ]
    tools = [{"type": "function", "parameters": SCHEMA, **TOOL}]
    response = respond(
        server, items, stream, instructions=SYSTEM, tools=tools, max_output_tokens=LIMIT
    )
    output = response["output"]
    return Reply(
        *(
            "".join(text_of(i) for i in output if i["type"] == kind)
            for kind in ("reasoning", "message")
        ),
        [(item["name"], json.loads(item["arguments"])) for item in output if "arguments" in item],
        response["usage"]["input_tokens"],
        response["usage"]["output_tokens"],
    )


def by_messages(server, result, stream):
    thinking = {"type": "thinking", "thinking": THOUGHT, "signature": ""}
    use = {"type": "tool_use", "id": "c1", "name": "weather", "input": ARGUMENTS}
    messages = [
        user(QUESTION),
        assistant(thinking, REMARK, use),
        user({"type": "tool_result", "tool_use_id": "c1", "content": result}),
    ]
    body = {"system": SYSTEM, "messages": messages, "tools": [TOOL | {"input_schema": SCHEMA}]}
    message = message_of(server, body | {"max_tokens": LIMIT}, stream)
    blocks = message["content"]
    return Reply(
        *("".join(block.get(key, "") for block in blocks) for key in ("thinking", "text")),
        [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"],
        prompt_tokens(message["usage"]),
        message["usage"]["output_tokens"],
    )


def the_reply(server, result):
    first, *others = (
        ask(server, result, stream)
        for ask in (by_chat, by_responses, by_messages)
        for stream in (False, True)
    )
    assert others == [first] * 5
    return first


def test_a_model_whose_text_depends_on_every_token_of_the_prompt(serve, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(scripted.TEMPLATE)
    server = serve("--chat-template", template)
    mild, cold = the_reply(server, "It is mild."), the_reply(server, "It is cold.")
    assert mild.prompt_tokens == cold.prompt_tokens and mild[:2] != cold[:2]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("<think>Good.</think>Yes, 25 °C.", ("Good.", "Yes, 25 °C.", [])),
        (
            "<think>And Bern?</think>Wait." + scripted.call("weather", city="Bern"),
            ("And Bern?", "Wait.", [("weather", {"city": "Bern"})]),
        ),
    ],
)
def test_reasoning_text_and_calls(serve_script, script, expected):
    assert the_reply(serve_script({"": script}), "sunny")[:3] == expected


def test_a_reply_with_text_around_a_call_makes_the_same_next_prompt(serve_script):
    server = serve_script({"": "Before." + scripted.call("weather", city="Bern") + "After."})
    chat = {"tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]}
    reply = server.get(CHAT, chat | {"messages": HELLO})["choices"][0]["message"]
    count = server.get("/tokenize", chat | {"messages": [*HELLO, reply, *HELLO]})["count"]

    tools = [{"type": "function", "parameters": SCHEMA, **TOOL}]
    first = respond(server, HELLO, tools=tools)
    second = respond(server, HELLO, tools=tools, previous_response_id=first["id"])
    assert second["usage"]["input_tokens"] == count

    body = {"tools": [TOOL | {"input_schema": SCHEMA}]}
    blocks = message_of(server, body | {"messages": HELLO})["content"]
    assert [block["type"] for block in blocks] == ["text", "tool_use", "text"]
    assert count_of(server, body | {"messages": [*HELLO, assistant(*blocks), *HELLO]}) == count


@pytest.mark.parametrize(
    ("path", "member"), [("/v1/messages", "messages"), ("/v1/responses", "input")]
)
def test_the_other_apis_take_a_chats_extensions(server, path, member):
    body = {"model": "tiny", member: [{"role": "user", "content": "Hello"}]}
    body |= {"structured_outputs": {"choice": ["just this"]}, "truncate_prompt_tokens": 3}
    answer = server.ask(path, body)
    assert b"just this" in answer.body
    usage = answer.json["usage"]
    assert usage["input_tokens"] + usage.get("cache_read_input_tokens", 0) == 3

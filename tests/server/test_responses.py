"""/v1/responses: items, events and fields, as OpenAI's SDK and the Codex CLI use them."""

import json
from typing import Literal

import openai
import pytest
from pydantic import BaseModel

from tests.server.client import CHAT
from tests.server.responses import RESPONSES, anonymous, events_parse, respond, said
from tests.server.scripted import call

AWKWARD = 'A "quote", a \\ and\n你好 😀\0.'
SCRIPT = {
    "": "Hello there.",
    "awkward": AWKWARD,
    "silent": "",
    "ponder": "<think>Only thinking.</think>",
    "Paris": "<think>Look it up.</think>One moment."
    + call("weather", city="Paris")
    + call("clock", zone="CET {"),
    "delegate": call("agents__spawn", task="sweep"),
    "pet": '{"kind": "cat", "lives": 9}',
    "sunny": "It is warm.",
}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "name": "weather", "description": "Today's.", "parameters": CITY}
TOOLS = [WEATHER, {"type": "function", "name": "clock", "parameters": None, "strict": None}]
LOOKUP = [
    ("reasoning", "Look it up."),
    ("message", "One moment."),
    ("function_call", '{"city": "Paris"}'),
    ("function_call", '{"zone": "CET {"}'),
]
# For a mask that leads the model off its script.
BRIEF = {"reasoning": {"effort": "none"}, "max_output_tokens": 100}
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def server(serve_script):
    return serve_script(SCRIPT)


def outputs_for(response, text="sunny"):
    calls = [item for item in response["output"] if item["type"] == "function_call"]
    return [
        {"type": "function_call_output", "call_id": c["call_id"], "output": text} for c in calls
    ]


@both_ways
@pytest.mark.parametrize(
    ("cue", "expected"),
    [
        ("Hi", [("message", "Hello there.")]),
        ("awkward", [("message", AWKWARD)]),
        ("silent", [("message", "")]),
        ("ponder", [("reasoning", "Only thinking."), ("message", "")]),
        ("Paris", LOOKUP),
    ],
)
def test_a_reply_is_items_in_its_own_order(server, stream, cue, expected):
    response = respond(server, cue, stream, tools=TOOLS)
    assert said(response) == expected
    assert {item["status"] for item in response["output"]} == {response["status"]} == {"completed"}
    assert len({item["id"] for item in response["output"]}) == len(expected)


def test_the_sdks_stream_helper_rebuilds_the_whole_response(server):
    request = {"model": "tiny", "input": "Paris", "tools": TOOLS, "instructions": "Be brief."}
    with server.official() as client:
        whole = client.responses.parse(**request)
        with client.responses.stream(**request) as stream:
            snapshots = {e.output_index: e.snapshot for e in stream if hasattr(e, "snapshot")}
            rebuilt = stream.get_final_response()
    assert anonymous(rebuilt.to_dict(warnings=False)) == anonymous(whole.to_dict(warnings=False))
    assert list(snapshots.values()) == [text for _, text in LOOKUP[1:]]
    assert [item.name for item in whole.output[2:]] == ["weather", "clock"]


def test_usage_is_that_of_the_same_chat(server):
    chat = {"messages": [{"role": "user", "content": "ponder " * 20}]}
    server.get(CHAT, chat)
    expected = server.get(CHAT, chat)["usage"]
    usage = respond(server, chat["messages"])["usage"]
    assert [usage[f"{name}_tokens"] for name in ("input", "output", "total")] == [
        expected[f"{name}_tokens"] for name in ("prompt", "completion", "total")
    ]
    cached = expected["prompt_tokens_details"]["cached_tokens"]
    assert usage["input_tokens_details"]["cached_tokens"] == cached > 0
    assert usage["output_tokens_details"] == {"reasoning_tokens": 5}
    with server.official() as client:
        count = client.responses.input_tokens.count(model="tiny", input=chat["messages"])
    assert count.to_dict() == {
        "object": "response.input_tokens",
        "input_tokens": usage["input_tokens"],
    }


@both_ways
def test_a_reply_cut_at_any_token_is_incomplete_and_can_be_continued(server, stream):
    whole = respond(server, "Paris", tools=TOOLS)
    cut_calls = 0
    for limit in range(1, whole["usage"]["output_tokens"]):
        cut = respond(server, "Paris", stream, tools=TOOLS, max_output_tokens=limit)
        assert cut["status"] == "incomplete" and cut["usage"]["output_tokens"] == limit
        assert cut["incomplete_details"] == {"reason": "max_output_tokens"}
        for item, (kind, text), expected in zip(cut["output"], said(cut), LOOKUP, strict=False):
            assert kind == expected[0] and expected[1].startswith(text)
            assert item["status"] == "incomplete" or text == expected[1]
            cut_calls += (kind, item["status"]) == ("function_call", "incomplete")
        after = respond(server, "sunny", tools=TOOLS, previous_response_id=cut["id"])
        assert said(after) == [("message", "It is warm.")]
    assert cut_calls > 2


@both_ways
def test_every_way_to_continue_gives_the_prompt_of_the_same_chat(server, stream):
    question = {"role": "user", "content": "Paris"}
    first = respond(server, [question], stream, tools=TOOLS, instructions="Dropped later.")
    outputs = outputs_for(first)
    thought, *rest = first["output"]
    ways = [
        {"input": outputs, "previous_response_id": first["id"]},
        {"input": [question, *first["output"], *outputs]},
        {"input": [question, *({"id": item["id"]} for item in first["output"]), *outputs]},
        {"input": [question, {"type": "item_reference", "id": thought["id"]}, *rest, *outputs]},
        {"input": [question, {**thought, "content": None}, *rest, *outputs]},
    ]
    calls = [
        {"id": c["call_id"], "function": {"name": c["name"], "arguments": c["arguments"]}}
        for c in rest[1:]
    ]
    reply = {"content": "One moment.", "reasoning_content": "Look it up.", "tool_calls": calls}
    results = [{"role": "tool", "tool_call_id": c["id"], "content": "sunny"} for c in calls]
    messages = [question, {"role": "assistant", **reply}, *results]
    for number, way in enumerate(ways):
        salt = f"{stream} {number}"
        expected = server.get(CHAT, {"messages": messages, "cache_salt": salt})["usage"]
        second = respond(server, stream=stream, cache_salt=salt, **way)
        assert said(second) == [("message", "It is warm.")]
        assert second["usage"]["input_tokens"] == expected["prompt_tokens"]
        assert (
            second["usage"]["input_tokens_details"]["cached_tokens"]
            >= expected["prompt_tokens"] - 16
        )


class Pet(BaseModel):
    kind: Literal["cat", "dog"]
    lives: int


def test_text_formats_are_enforced(server):
    with server.official() as client:
        parsed = client.responses.parse(model="tiny", input="pet", text_format=Pet)
    assert parsed.output_parsed == Pet(kind="cat", lives=9)
    only_seven = {"type": "json_schema", "schema": {"const": 7}}
    response = respond(server, "Hi", text={"format": only_seven, "verbosity": "low"}, **BRIEF)
    assert json.loads(said(response)[-1][1]) == 7
    assert response["text"] == {"format": only_seven | {"name": "response"}}
    any_object = {"format": {"type": "json_object"}}
    response = respond(server, "Hi", text=any_object, **BRIEF)
    assert said(response)[-1][1].lstrip().startswith("{")


def test_tool_choice_and_reasoning_effort_are_applied(server):
    def names(cue, **fields):
        response = respond(server, cue, **fields)
        return [item.get("name", item["type"]) for item in response["output"]]

    closed = {"type": "object", "properties": {}, "additionalProperties": False}
    plain = {"tools": [{"type": "function", "name": n, "parameters": closed} for n in "ab"]}
    plain |= BRIEF | {"parallel_tool_calls": False}
    only_b = {"type": "function", "name": "b"}
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [only_b]}
    assert names("Hi", **plain, tool_choice="required") in (["a"], ["b"])
    assert names("Hi", **plain, tool_choice=only_b) == ["b"]
    assert names("Hi", **plain, tool_choice=allowed) == ["b"]
    assert "weather" not in names("Paris", tools=TOOLS, tool_choice="none", max_output_tokens=40)
    assert names("Paris", tools=TOOLS, reasoning={"effort": "none"}) == [
        "message",
        "weather",
        "clock",
    ]


def test_a_response_repeats_its_request(server):
    fields = {"instructions": "Be\0 brief.", "tools": TOOLS, "tool_choice": "none", "top_p": 0.3}
    fields |= {"temperature": 0.7, "max_output_tokens": 50, "metadata": {"user": "é"}}
    fields |= {"parallel_tool_calls": False, "reasoning": {"effort": "low", "summary": None}}
    assert fields.items() <= respond(server, "Hi", **fields).items()
    defaults = {"model": "tiny", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    assert defaults.items() <= respond(server, "Hi").items()
    assert respond(server, "Hi", max_output_tokens=5.0)["max_output_tokens"] == 5


def test_a_request_as_the_codex_cli_makes_it(server):
    def message(role, *texts):
        parts = [{"type": "input_text", "text": text} for text in texts]
        return {"type": "message", "id": "msg_01a2", "role": role, "content": parts}

    spawn = {"type": "function", "name": "spawn", "strict": False, "parameters": {"type": "object"}}
    tools = [WEATHER, {"type": "namespace", "name": "agents", "description": "", "tools": [spawn]}]
    fields = {"tools": [*tools, {"type": "web_search", "external_web_access": False}]}
    fields |= {"store": False, "reasoning": {"summary": "auto"}, "prompt_cache_key": "01a2"}
    fields |= {"include": ["reasoning.encrypted_content"], "client_metadata": {"turn_id": "1"}}
    items = [message("developer", "Code."), message("developer", "a", "b")]
    items += [message("user", "delegate")]
    first = respond(server, items, True, **fields)
    [spawning] = first["output"]
    assert (spawning["namespace"], spawning["name"], first["tools"]) == ("agents", "spawn", tools)
    second = respond(server, [*items, spawning, *outputs_for(first)], True, **fields)
    assert said(second) == [("message", "It is warm.")]


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
RESULT = {"type": "function_call_output", "call_id": "c", "output": "ok"}
IMAGE = {"type": "input_image", "image_url": "data:,"}
SPACE = {"type": "namespace", "name": "a", "tools": [{"type": "function", "name": "b"}]}
UNENFORCEABLE = {"type": "object", "properties": {"a": {"$ref": "#/absent"}}}
REFUSED = [
    ({"input": None}, "input", "at least one message"),
    ({"input": 5}, "input", "a string, or a list of items"),
    ({"input": ["Hi"]}, "input", "input[0]: an item must be an object"),
    ({"input": user(IMAGE)}, "input", 'input[0]: content[0]: "input_image" is not supported'),
    ({"input": user({"type": "input_file"})}, "input", '"input_file" is not supported'),
    ({"input": user({"type": "input_text"})}, "input", "text must be a string"),
    (
        {"input": [CALL, RESULT | {"output": [IMAGE]}]},
        "input",
        'input[1]: output[0]: "input_image"',
    ),
    ({"input": [{"role": "tool", "content": "a"}]}, "input", "role must be"),
    ({"input": [{"role": "assistant", "content": "", "tool_calls": []}]}, "input", "function_call"),
    ({"input": [{"type": "web_search_call"}]}, "input", '"web_search_call" is not supported'),
    ({"input": [CALL | {"arguments": {}}]}, "input", "arguments, as strings"),
    ({"input": [RESULT, CALL]}, "input", 'no earlier function_call has the call_id "c"'),
    ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input", '"msg_1" was not found'),
    *(
        ({"tools": [WEATHER, {"type": name}]}, "tools", f'tools[1]: "{name}" is not supported')
        for name in ("web_search", "file_search", "code_interpreter", "mcp", "custom", "shell")
    ),
    ({"tools": [{"type": "web_search", "external_web_access": True}]}, "tools", '"web_search"'),
    ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools", "beside its type"),
    ({"tools": [WEATHER | {"input_schema": {}}]}, "tools", '"input_schema"'),
    ({"tools": [SPACE, {"type": "function", "name": "a__b"}]}, "tools", 'the name "a__b"'),
    ({"tools": TOOLS, "tool_choice": {"type": "file_search"}}, "tool_choice", '"file_search"'),
    ({"tools": TOOLS, "tool_choice": WEATHER | {"name": "absent"}}, "tool_choice", "absent"),
    ({"text": {"format": {"type": "xml"}}}, "text.format", "type must be"),
    (
        {"text": {"format": {"type": "json_schema", "schema": UNENFORCEABLE}}},
        "text.format",
        "absent",
    ),
    ({"text": {"formats": {}}}, "text", '"formats"'),
    ({"reasoning": {"effort": 3}}, "reasoning.effort", "reasoning.effort must be"),
    ({"max_output_tokens": 0}, "max_output_tokens", "max_output_tokens must be a whole number"),
    ({"max_tokens": 5}, "max_tokens", 'Did you mean "max_output_tokens"?'),
    ({"temprature": 1}, "temprature", 'Did you mean "temperature"?'),
    ({"n": 2}, "n", "not supported"),
    ({"store": "no"}, "store", "true or false"),
    ({"metadata": {"a": 1}}, "metadata", "must be a string"),
    ({"previous_response_id": "resp_\0"}, "previous_response_id", "NUL"),
    ({"background": True}, "background", "not supported"),
    ({"conversation": "conv_1"}, "conversation", "previous_response_id"),
    ({"top_logprobs": 2}, "top_logprobs", "/v1/chat/completions"),
    ({"include": ["message.output_text.logprobs"]}, "include", "/v1/chat/completions"),
]


@both_ways
def test_what_cannot_be_done_is_refused_by_name(server, stream):
    for fields, param, words in REFUSED:
        error = server.ask(RESPONSES, {"input": "Hi", "stream": stream} | fields).error(400)
        assert error["param"] == param and words in error["message"], (fields, error)
    overflow = {"input": "a" * 40_000, "stream": stream, "truncation": "auto"}
    error = server.ask(RESPONSES, overflow).error(400)
    assert (error["param"], error["code"]) == ("input", "context_length_exceeded")
    assert (
        server.ask(RESPONSES, {"input": "Hi", "model": "x"}).error(404)["code"] == "model_not_found"
    )
    respond(
        server, "Hi", stream, background=False, top_logprobs=0, context_management=[], prompt=None
    )


def test_a_stream_that_fails_says_so_and_is_not_stored(server):
    endless = {"ignore_eos": True, "timeout": 0.2}
    body = {"input": "Hi", "stream": True} | endless
    *_, error, failed = events_parse(server.ask(RESPONSES, body).body)
    assert (error["type"], error["code"], failed["type"]) == ("error", "timeout", "response.failed")
    assert failed["response"]["error"] == {"code": "server_error", "message": error["message"]}
    server.ask(f"{RESPONSES}/{failed['response']['id']}").error(404)
    with server.official() as client, pytest.raises(openai.APIError) as raised:
        list(client.responses.create(model="tiny", input="Hi", stream=True, extra_body=endless))
    assert raised.value.code == "timeout"

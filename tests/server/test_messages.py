"""Replies and errors of /v1/messages, whole and streamed."""

import pytest

from tests.server.client import HELLO
from tests.server.messages_client import (
    COUNT,
    MESSAGES,
    assistant,
    count_of,
    error_of,
    events_of,
    message_of,
    prompt_tokens,
    system,
    user,
)
from tests.server.schemas import record, text
from tests.server.scripted import call

CONTEXT = 1024
GREETING = 'Hi, "wörld" 🦙\n\\ and goodbye.'
CITIES = ["Paris", 'a "}" \\ 北京']
CALLS = call("weather", city=CITIES[0]) + call("weather", city=CITIES[1])
SCRIPT = {
    "": GREETING,
    "Ponder": "<think>Let me see.</think>Forty-two.",
    "Forecast": "<think>A tool knows.</think>One moment." + CALLS,
    "Time?": call("now"),
    "Silence": "",
    "Fill in": '{"city": "Oslo"}',
}
WEATHER = {"name": "weather", "description": "The sky", "input_schema": record(city=text())}
TOOLS = [WEATHER, {"name": "now", "input_schema": {"type": "object"}}]
FORECAST = {"messages": [user("Forecast")], "tools": TOOLS}
whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def server(serve_script):
    return serve_script(SCRIPT, "--max-context", CONTEXT)


@pytest.fixture
def ask(server, stream):
    return lambda **body: message_of(server, {"messages": HELLO, "max_tokens": 200} | body, stream)


def inputs_of(message):
    return [block["input"] for block in message["content"] if block["type"] == "tool_use"]


@whole_and_streamed
def test_text_is_one_block(ask):
    message = ask(model="tiny")
    assert message["content"] == [{"type": "text", "text": GREETING}]
    assert (message["stop_reason"], message["stop_sequence"]) == ("end_turn", None)
    assert message["model"] == "tiny" and message["id"].startswith("msg_")
    assert message["id"] != ask()["id"]
    assert ask(messages=[user("Silence")])["content"] == []


@whole_and_streamed
def test_thinking_text_and_calls_are_blocks_in_order(ask):
    message = ask(**FORECAST)
    thinking, said, *calls = message["content"]
    assert thinking["thinking"] == "A tool knows." and thinking["signature"]
    assert said["text"] == "One moment." and message["stop_reason"] == "tool_use"
    assert inputs_of(message) == [{"city": city} for city in CITIES]
    assert [each["name"] for each in calls] == ["weather"] * 2 and calls[0]["id"] != calls[1]["id"]
    assert inputs_of(ask(messages=[user("Time?")], tools=TOOLS)) == [{}]


@whole_and_streamed
def test_a_reply_cut_at_any_token_is_a_valid_start_of_the_whole(ask):
    whole = ask(**FORECAST)
    for limit in range(whole["usage"]["output_tokens"]):
        message = ask(**FORECAST, max_tokens=limit)
        assert (message["stop_reason"], message["usage"]["output_tokens"]) == ("max_tokens", limit)
        for block, full in zip(message["content"], whole["content"], strict=False):
            kind = block["type"]
            assert kind == full["type"]
            if kind == "tool_use":
                assert block["input"] in ({}, full["input"])
            else:
                assert full[kind].startswith(block[kind])
    assert inputs_of(message) == inputs_of(whole)


@whole_and_streamed
def test_tool_choice_is_kept_to(ask):
    single = {"type": "auto", "disable_parallel_tool_use": True}
    assert inputs_of(ask(**FORECAST, tool_choice=single)) == [{"city": "Paris"}]
    assert inputs_of(ask(**FORECAST, tool_choice={"type": "none"})) == []
    strict = [{"name": name, "input_schema": record(), "strict": True} for name in "ab"]
    body = {"tools": strict, "thinking": {"type": "disabled"}}  # the script would only greet
    forced = ask(**body, tool_choice=single | {"type": "any"})
    assert forced["stop_reason"] == "tool_use" and inputs_of(forced) == [{}]
    for name in "ab":
        [block] = ask(**body, tool_choice={"type": "tool", "name": name})["content"]
        assert block["name"] == name


@whole_and_streamed
def test_thinking_can_be_turned_off_and_is_counted(ask):
    on = ask(messages=[user("Ponder")], thinking={"type": "enabled", "budget_tokens": 1024})
    off = ask(messages=[user("Ponder")], thinking={"type": "disabled"})
    assert on["content"][0]["thinking"] == "Let me see."
    assert on["content"][1:] == off["content"] == [{"type": "text", "text": "Forty-two."}]
    thought = on["usage"]["output_tokens"] - off["usage"]["output_tokens"]
    assert on["usage"]["output_tokens_details"] == {"thinking_tokens": thought} and thought == 5


@whole_and_streamed
def test_the_stop_sequence_that_matched_is_named(ask):
    message = ask(stop_sequences=["absent", "🦙\n"])
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", "🦙\n")
    assert message["content"][0]["text"] == 'Hi, "wörld" '


@whole_and_streamed
def test_the_end_of_the_context_is_told_from_max_tokens(server, ask):
    room = CONTEXT - count_of(server, {"messages": [user("a")]})
    nearly_full = [user("a" * (room - 2))]
    cut = ask(messages=nearly_full, max_tokens=32000)
    assert (cut["stop_reason"], cut["usage"]["output_tokens"]) == (
        "model_context_window_exceeded",
        3,
    )
    assert ask(messages=nearly_full, max_tokens=3)["stop_reason"] == "max_tokens"


@whole_and_streamed
def test_a_prompt_past_the_context_is_counted_but_refused_in_anthropics_words(server, stream):
    body = {"messages": [user("a" * 2 * CONTEXT)], "stream": stream}
    assert count_of(server, body) > 2 * CONTEXT
    assert "prompt is too long" in error_of(server.ask(MESSAGES, body), 400)["message"]


@whole_and_streamed
def test_no_output_fills_the_cache_and_usage_splits_the_prompt(server, ask, stream):
    body = {"messages": HELLO, "system": f"{stream} " * 20, "tools": TOOLS}
    cold, warm = ask(**body, max_tokens=0), ask(**body)
    assert cold["content"] == [] and cold["usage"]["output_tokens"] == 0
    assert cold["usage"]["cache_read_input_tokens"] < warm["usage"]["cache_read_input_tokens"]
    assert 0 < warm["usage"]["input_tokens"] <= 16
    assert prompt_tokens(cold["usage"]) == prompt_tokens(warm["usage"]) == count_of(server, body)


@whole_and_streamed
@pytest.mark.parametrize(
    "spell", [lambda f: {"output_config": {"format": f}}, lambda f: {"output_format": f}]
)
def test_a_format_is_enforced(ask, spell):
    def answer(schema):
        fields = spell({"type": "json_schema", "schema": schema})
        return ask(messages=[user("Fill in")], **fields)["content"][0]["text"]

    assert answer(record(city=text())) == SCRIPT["Fill in"]
    assert answer({"const": "Rome"}).strip() == '"Rome"'


def test_arguments_stream_before_the_call_is_whole(server):
    body = {"messages": [user("Forecast")], "tools": TOOLS, "thinking": {"type": "disabled"}}
    seen = set()
    for limit in range(1, 20):
        events = events_of(server, body | {"max_tokens": limit})
        seen.add("".join(event.get("delta", {}).get("partial_json", "") for event in events))
    assert any(each.startswith('{"city') and "}" not in each for each in seen), seen


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
USE = {"type": "tool_use", "id": "a", "name": "now", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a"}
FORMAT = {"type": "json_schema", "schema": {}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": [user("Hi", IMAGE)]}, 'messages[0]: content[1]: a block of type "image"'),
        ({"messages": [user(RESULT | {"content": [IMAGE]})]}, 'content[0]: a block of type "image'),
        ({"messages": [user({"type": "document"})]}, '"document" is not supported'),
        ({"messages": [assistant({"type": "server_tool_use"})]}, '"server_tool_use" is not'),
        ({"system": [IMAGE]}, 'system[0]: a block of type "image"'),
        ({"tools": [WEATHER, {"type": "web_search_20250305"}]}, 'tools[1]: a tool of type "web_'),
        ({"mcp_servers": [{"type": "url"}]}, "mcp_servers is not supported"),
        ({"container": "a"}, "container is not supported"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, '"compact_20260112"'),
        ({"messages": None}, '"messages"'),
        ({"messages": []}, "at least one message"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0]: role must be"),
        ({"messages": [{"role": "user"}]}, "content must be a string, or a list"),
        ({"messages": [user("Hi") | {"tool_calls": []}]}, '"tool_calls"'),
        ({"messages": [user(USE)]}, "a tool_use block belongs in an assistant's message"),
        ({"messages": [assistant(RESULT)]}, "a tool_result block belongs in a user's message"),
        ({"messages": [assistant(USE | {"input": "{}"})]}, "an input that is an object"),
        ({"messages": [user(RESULT | {"text": "Lost"})]}, '"text", which is not supported'),
        ({"messages": [system({"type": "tool_addition"})]}, '"tool_reference"'),
        ({"tools": [{"name": "a"}]}, "tools[0]: a tool must have a name, and an input_schema"),
        ({"tools": [WEATHER, WEATHER]}, 'named "weather" too'),
        ({"tools": TOOLS, "tool_choice": "auto"}, "tool_choice must be an object"),
        ({"thinking": True}, "thinking must be an object"),
        ({"stop_sequences": [1]}, "stop_sequences must be"),
        ({"stop_sequence": ["a"]}, 'Did you mean "stop_sequences"?'),
        ({"n": 2}, '"n" is not supported'),
        ({"max_tokens": -1}, "max_tokens must be a whole number from 0"),
        ({"output_config": {"format": FORMAT}, "output_format": FORMAT}, "only one"),
        ({"output_config": {"effort": 1}}, "output_config.effort must be"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(server, fields, words):
    for path in (MESSAGES, COUNT):
        error = error_of(server.ask(path, {"messages": HELLO, "stream": True} | fields), 400)
        assert error["type"] == "invalid_request_error" and words in error["message"]


def test_a_schema_that_cannot_be_enforced_is_refused_under_this_apis_name(server):
    config = {"format": FORMAT | {"schema": {"$ref": "#/absent"}}}
    error = error_of(server.ask(MESSAGES, {"messages": HELLO, "output_config": config}), 400)
    assert error["message"].startswith("output_config.format")


def test_an_unknown_model_or_route_is_not_found(server):
    for path in (MESSAGES, COUNT, MESSAGES + "/batches"):
        answer = server.ask(path, {"messages": HELLO, "model": "other"})
        assert error_of(answer, 404)["type"] == "not_found_error"


def test_a_thread_is_never_found_so_that_the_client_sends_it_whole(server):
    first = message_of(server, {"messages": HELLO, "thread": {"type": "create"}})
    thread = {"type": "continue", "previous_message_id": first["id"]}
    answer = server.ask(MESSAGES, {"messages": HELLO, "thread": thread})
    assert answer.status == 404
    assert answer.json["error"]["details"] == {"error_code": "thread_not_found"}


@whole_and_streamed
def test_a_final_answer_is_continued(server, ask):
    begun = "Well, I say: "
    message = ask(messages=[*HELLO, assistant(begun)])
    assert prompt_tokens(message["usage"]) == count_of(server, {"messages": HELLO}) + len(begun)
    assert message["content"] == [{"type": "text", "text": GREETING}]


def test_a_base_url_that_ends_in_v1_is_told_so(server):
    error = server.ask("/v1" + MESSAGES, {"messages": HELLO}).error(404)
    assert "Anthropic's need one that does not" in error["message"]

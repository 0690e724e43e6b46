"""Every field of the SDKs' request types is applied, skipped or refused by name, and an error names
the fields of the API that was asked."""

import importlib
import re

import pytest

from tests.server import scripted
from tests.server.client import CHAT, COMPLETIONS, HELLO
from tests.server.messages_client import COUNT, MESSAGES, assistant, system, user
from tests.server.responses import RESPONSES, anonymous, respond

# It hides the tool "unseen", and the messages after the first `shown`.
TEMPLATE = scripted.TEMPLATE.replace("in tools", "in tools if tool.function.name != 'unseen'")
TEMPLATE = TEMPLATE.replace("in messages", "in messages[:shown | default(99)]")
TEMPLATE += "{% if boom %}{{ raise_exception('no tool_name in \"a max_tokens\"') }}{% endif %}"
BODIES = {
    CHAT: {"messages": HELLO},
    COMPLETIONS: {"prompt": "Hello"},
    RESPONSES: {"input": "Hello"},
    MESSAGES: {"messages": HELLO},
}
OBJECT = {"type": "object"}
OPENAI_SKIPS = {"user": "a", "safety_identifier": "a", "service_tier": "flex", "model": "tiny"}
OPENAI_SKIPS |= {"prompt_cache_key": "a", "prompt_cache_retention": "24h"}


@pytest.fixture(scope="module")
def server(serve_script):
    return serve_script({"": "<think>Hm.</think>A reply."}, template=TEMPLATE)


def alone(fields):
    return fields


def under(name, **others):
    return lambda fields: {name: others | fields}


def in_a_tool(**others):
    return lambda fields: {"tools": [{"name": "f"} | others | fields]}


def row(path, types, applied, skipped, refused, place=alone):
    """`applied` names the fields whose effect other tests check. `place` puts fields in a body."""
    return pytest.param(path, types, applied.split(), skipped, refused, place, id=types.split()[0])


SDK_TYPES = [
    row(
        CHAT,
        "openai.types.chat.completion_create_params.CompletionCreateParamsStreaming",
        """messages frequency_penalty logit_bias logprobs max_completion_tokens max_tokens n
        parallel_tool_calls presence_penalty reasoning_effort response_format seed stop stream
        stream_options temperature tool_choice tools top_logprobs top_p""",
        OPENAI_SKIPS
        | {"metadata": {"a": "b"}, "prediction": {"type": "content", "content": "A"}, "store": True}
        | {"prompt_cache_options": {"ttl": "30m"}, "verbosity": "low"},
        {"audio": {"voice": "a"}, "function_call": "auto", "functions": [{"name": "f"}]}
        | {"modalities": ["audio"], "moderation": {"model": "a"}, "web_search_options": {}},
    ),
    row(
        COMPLETIONS,
        "openai.types.completion_create_params.CompletionCreateParamsStreaming",
        """prompt echo frequency_penalty logit_bias logprobs max_tokens n presence_penalty seed stop
        stream stream_options temperature top_p""",
        {"model": "tiny", "user": "a"},
        {"best_of": 2, "suffix": "a"},
    ),
    row(
        RESPONSES,
        """openai.types.responses.response_create_params.ResponseCreateParamsStreaming
        openai.types.responses.InputTokenCountParams""",
        """input instructions max_output_tokens metadata parallel_tool_calls previous_response_id
        prompt_cache_options reasoning store stream temperature text tool_choice tools top_p""",
        OPENAI_SKIPS
        | {"access_programs": {}, "background_options": {"completion_window": "soonest"}}
        | {"image": {"context_compression": "auto"}, "include": ["reasoning.encrypted_content"]}
        | {"max_tool_calls": 1, "personality": "friendly", "storage_routing": {"routing_key": "a"}}
        | {"stream_options": {"include_obfuscation": True}, "truncation": "auto"},
        {"background": True, "context_management": [{"type": "compaction"}], "conversation": "a"}
        | {"moderation": {"model": "a"}, "prompt": {"id": "a"}, "top_logprobs": 1},
    ),
    row(
        RESPONSES,
        "openai.types.shared_params.Reasoning",
        "context effort",
        {"summary": "auto", "generate_summary": "auto", "mode": "standard"},
        {"mode": "pro", "experimental": {"persistent": {"deadline": "24h"}}},
        under("reasoning"),
    ),
    row(
        RESPONSES,
        "openai.types.responses.ResponseTextConfigParam",
        "format",
        {"verbosity": "low"},
        {},
        under("text"),
    ),
    row(
        RESPONSES,
        "openai.types.responses.response_create_params.PromptCacheOptions",
        "prewarm",
        {"comparison_response_id": "a", "mode": "explicit", "ttl": "30m"},
        {},
        under("prompt_cache_options"),
    ),
    row(
        RESPONSES,
        "openai.types.responses.FunctionToolParam",
        "type name description parameters strict",
        {"async": False, "defer_loading": True, "output_schema": {}, "allowed_callers": ["direct"]},
        {"allowed_callers": ["programmatic"]},
        in_a_tool(type="function"),
    ),
    row(
        MESSAGES,
        """anthropic.types.beta.message_create_params.MessageCreateParamsStreaming
        anthropic.types.beta.MessageCountTokensParams
        anthropic.types.message_create_params.MessageCreateParamsStreaming""",
        # The SDK sends the last three as headers.
        """max_tokens messages output_config server_timeout_minutes stop_sequences stream system
        thinking tool_choice tools betas user_profile_id workspace_id""",
        {"model": "tiny", "billing_policy": {}, "cache_control": {"type": "ephemeral"}}
        | {"diagnostics": {}, "fallback_credit_token": "a", "fallbacks": [{"model": "a"}]}
        | {"inference_geo": "us", "metadata": {"user_id": "a"}, "resumption": {"type": "disabled"}}
        | {"service_tier": "auto", "speed": "fast", "thread": {"type": "create"}},
        {"compaction": {"type": "summarize"}, "container": "a", "mcp_servers": [{"name": "a"}]}
        | {"context_management": {"edits": [{"type": "a"}]}, "resumption": {"type": "enabled"}},
    ),
    row(
        MESSAGES,
        "anthropic.types.beta.BetaThinkingConfigEnabledParam",
        "type budget_tokens",
        {"display": "summarized", "block_binding": {"prefix_mismatch_behavior": "drop_block"}},
        {},
        under("thinking", type="enabled"),
    ),
    row(
        MESSAGES,
        "anthropic.types.beta.BetaOutputConfigParam",
        "effort format",
        {},
        {"task_budget": {"type": "tokens", "total": 20000}},
        under("output_config"),
    ),
    row(
        MESSAGES,
        "anthropic.types.beta.BetaToolParam",
        "name description input_schema input_examples defer_loading strict",
        {"type": "custom", "cache_control": {"type": "ephemeral"}, "eager_input_streaming": True}
        | {"allowed_callers": ["direct"]},
        {"allowed_callers": ["code_execution_20250825"]},
        in_a_tool(input_schema=OBJECT),
    ),
]


def keys_of(name):
    module, _, member = name.rpartition(".")
    typed = getattr(importlib.import_module(module), member)
    return typed.__required_keys__ | typed.__optional_keys__


def result_of(server, path, fields):
    reply = server.get(path, BODIES[path] | fields)
    usage = reply["usage"]
    tokens = usage.get("total_tokens") or usage["input_tokens"] + usage["cache_read_input_tokens"]
    return anonymous(reply.get("choices") or reply.get("output") or reply["content"]), tokens


def error_of(server, path, fields):
    answer = server.ask(path, BODIES[re.sub("/(count|input)_tokens", "", path)] | fields)
    assert answer.status == 400, (fields, answer.body)
    return answer.json["error"]


@pytest.mark.parametrize(("path", "types", "applied", "skipped", "refused", "place"), SDK_TYPES)
def test_each_field_of_the_sdks(server, path, types, applied, skipped, refused, place):
    assert {*applied, *skipped, *refused} == set().union(*map(keys_of, types.split()))
    assert result_of(server, path, place(skipped)) == result_of(server, path, place({}))
    for name, value in refused.items():
        assert name in error_of(server, path, place({name: value}))["message"]


@pytest.mark.parametrize("path", BODIES)
def test_what_a_chat_skips_every_api_skips(server, path):
    skipped = {"verbosity": "high", "user": "a", "session_id": "a", "include_reasoning": True}
    assert result_of(server, path, skipped) == result_of(server, path, {})
    for name, value in {"include_reasoning": False, "image": "data:,"}.items():
        assert name in error_of(server, path, {name: value})["message"]


@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES])
def test_every_api_can_keep_the_markup(server, path):
    assert "<think>Hm.</think>A reply." in str(result_of(server, path, {"keep_markup": True}))


@pytest.mark.parametrize("stream", [False, True])
def test_prewarm_fills_the_cache_and_makes_no_output(server, stream):
    text = f"{stream} " * 20
    warmed = respond(server, text, stream, prompt_cache_options={"prewarm": True})
    assert (warmed["status"], warmed["output"]) == ("completed", [])
    assert warmed["usage"]["output_tokens"] == 0
    assert respond(server, text)["usage"]["input_tokens_details"]["cached_tokens"] > 0


def test_the_context_current_turn_leaves_out_the_reasoning_of_earlier_turns(server):
    def count(items, **reasoning):
        return server.get(f"{RESPONSES}/input_tokens", {"input": items, "reasoning": reasoning})

    thought, answer = {"type": "reasoning", "content": "Hm."}, {"role": "assistant", "content": "A"}
    last_turn = [*HELLO, thought, answer]
    whole, shown = [*last_turn, *last_turn], [*HELLO, answer, *last_turn]
    assert count(whole, context="current_turn") == count(shown) != count(whole, context="all_turns")


def test_a_timeout_in_minutes_is_the_requests_timeout(server):
    body = BODIES[MESSAGES] | {"timeout": 0.001, "ignore_eos": True, "max_tokens": 500}
    assert (
        server.get(MESSAGES, body | {"server_timeout_minutes": 15})["stop_reason"] == "max_tokens"
    )


def function(name, **more):
    return {"type": "function", "name": name, **more}


def showing(count, **fields):
    return fields | {"chat_template_kwargs": {"shown": count}}


def tool(name, **more):
    return {"name": name, "input_schema": OBJECT, **more}


BROKEN = {"type": "object", "properties": {"max_tokens": {"$ref": "#/absent"}}}
BROKEN_FORMAT = {"type": "json_schema", "schema": BROKEN}
CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
USE = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": "Done"}
SPACE = {"type": "namespace", "name": "n", "tools": [function("a"), function("b")]}
IN_EVERY_API = [
    ({"stop_token_ids": [9999]}, "stop_token_ids", "stop_token_ids holds token 9999"),
    ({"logit_bias": {"9999": 1}}, "logit_bias", "logit_bias holds token 9999"),
    ({"structured_outputs": {"json": BROKEN}}, "structured_outputs", "/properties/max_tokens"),
    ({"structured_outputs": {"regex": "("}}, "structured_outputs", "structured_outputs: "),
    ({"structured_outputs": {"choice": [""]}}, "structured_outputs", "option 0 is empty"),
    ({"chat_template_kwargs": {"tools": 1}}, "chat_template_kwargs", "tools"),
]
ERRORS = {
    CHAT: [({"guided_json": BROKEN}, "guided_json", "#/absent")],
    RESPONSES: [
        ({"text": {"format": {"type": "xml"}}}, "text.format", "text.format's type must be"),
        ({"text": {"format": {"type": "text", "a": 1}}}, "text.format", "a text.format of type"),
        ({"text": {"format": BROKEN_FORMAT}}, "text.format", "/properties/max_tokens"),
        ({"min_tokens": 2, "max_output_tokens": 1}, "min_tokens", "above max_output_tokens"),
        ({"tool_choice": {"type": "allowed_tools", "mode": "auto"}}, "tool_choice", "must hold a"),
        (showing(2, instructions="a", input=[CALL, CALL, CALL, *HELLO]), "input", "out input[3], "),
        (showing(0, instructions="a"), "input", "leaves out instructions, "),
        ({"tools": [SPACE, function("unseen")]}, "tools", 'not show the tool "unseen"'),
        ({"tools": [SPACE, function("c", parameters=BROKEN, strict=True)]}, "tools", 'tool "c": '),
        ({"chat_template_kwargs": {"boom": 1}}, "input", 'no tool_name in "a max_tokens"'),
    ],
    MESSAGES: [
        ({"stop_sequences": ["a" * 5000]}, "stop_sequences", "stop_sequences[0] has 5000 bytes"),
        ({"stop": ["a"]}, "stop", 'Did you mean "stop_sequences"?'),
        ({"output_config": {"format": BROKEN_FORMAT}}, "output_config.format", "#/absent"),
        ({"output_format": BROKEN_FORMAT}, "output_format", "#/absent"),
        (showing(0, system="a"), "system", "leaves out system, "),
        (showing(0, messages=[system("a"), *HELLO]), "messages", "leaves out messages[0], "),
        (
            showing(4, system="a", messages=[*HELLO, assistant(USE), user(RESULT, "More")]),
            "messages",
            "leaves out messages[2], ",
        ),
        ({"tools": [tool("a", defer_loading=True), tool("unseen")]}, "tool", 'tool "unseen"'),
    ],
}


@pytest.mark.parametrize("path", ERRORS)
def test_an_error_names_the_field_that_the_client_sent(server, path):
    for fields, name, words in IN_EVERY_API + ERRORS[path]:
        error = error_of(server, path, fields)
        assert words in error["message"], fields
        assert name in error["message"] if path == MESSAGES else error["param"] == name, error


def test_an_error_in_counting_does_too(server):
    fields = showing(3, system="a", messages=[*HELLO, assistant("a"), *HELLO])
    assert "out messages[2], " in error_of(server, COUNT, fields)["message"]
    continued = {"previous_response_id": respond(server, "Hi")["id"]}
    for count, words in {1: "out stored item 1, ", 2: "out input[0], "}.items():
        error = error_of(server, f"{RESPONSES}/input_tokens", showing(count, **continued))
        assert words in error["message"]

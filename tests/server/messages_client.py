"""Asks /v1/messages, and checks every body and event against the anthropic SDK's own types.

The SDK takes seconds to import, so only a process that uses it does."""

import functools
import json

from pydantic import TypeAdapter

MESSAGES = "/v1/messages"
COUNT = "/v1/messages/count_tokens"
DELTA_TYPES = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("thinking", "signature"),
    "input_json_delta": ("tool_use", "partial_json"),
}


@functools.cache
def adapter_of(name):
    import anthropic.types

    return TypeAdapter(getattr(anthropic.types, name))


def checked(name, value):
    adapter_of(name).validate_python(value, strict=True, extra="forbid")
    return value


def error_of(answer, status):
    assert answer.status == status, answer.body
    return checked("ErrorResponse", answer.json)["error"]


def events_parse(body):
    *texts, rest = body.decode().split("\n\n")
    assert rest == ""
    events = []
    for text in texts:
        name, data = text.split("\n")
        event = json.loads(data.removeprefix("data: "))
        assert name == f"event: {event['type']}"
        checked("ErrorResponse" if event["type"] == "error" else "RawMessageStreamEvent", event)
        events.append(event)
    return events


def blocks_join(events):
    """Blocks must come one at a time, in order, and each must start empty."""
    blocks, block = [], None
    for event in events:
        assert event["index"] == len(blocks)
        assert (block is None) == (event["type"] == "content_block_start")
        if block is None:
            block = dict(event["content_block"])
            assert not any(block.get(key) for key in ("text", "thinking", "signature", "input"))
        elif event["type"] == "content_block_delta":
            kind, member = DELTA_TYPES[event["delta"]["type"]]
            assert kind == block["type"]
            block[member] = block.get(member, "") + event["delta"][member]
        else:
            blocks.append(block)
            block = None
    assert block is None
    return blocks


def events_join(events):
    """The Message that a stream makes. A call that was cut short keeps its empty input."""
    start, *middle, delta, stop = events
    assert (delta["type"], stop["type"]) == ("message_delta", "message_stop")
    message, usage = start["message"], delta["usage"]
    assert message["content"] == [] and message["stop_reason"] is None
    assert message["usage"]["input_tokens"] == prompt_tokens(usage)
    blocks = blocks_join(middle)
    for block in blocks:
        try:
            block |= {"input": json.loads(block.pop("partial_json"))} if "input" in block else {}
        except (KeyError, json.JSONDecodeError):
            assert block is blocks[-1] and delta["delta"]["stop_reason"] != "tool_use"
    return message | delta["delta"] | {"content": blocks, "usage": usage}


def prompt_tokens(usage):
    return usage["input_tokens"] + usage["cache_read_input_tokens"]


def events_of(server, body):
    answer = server.ask(MESSAGES, body | {"stream": True})
    assert answer.headers["Content-Type"] == "text/event-stream", answer.body
    return events_parse(answer.body)


def message_of(server, body, stream=False):
    message = events_join(events_of(server, body)) if stream else server.get(MESSAGES, body)
    return checked("Message", message)


def count_of(server, body):
    return checked("MessageTokensCount", server.get(COUNT, body))["input_tokens"]


def user(*content):
    return {"role": "user", "content": blocks_make(content)}


def assistant(*content):
    return {"role": "assistant", "content": blocks_make(content)}


def system(*content):
    return {"role": "system", "content": blocks_make(content)}


def blocks_make(content):
    return [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]

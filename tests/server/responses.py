"""Asks /v1/responses, and checks every body and event against the openai SDK's types."""

import json
import re

from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

RESPONSES = "/v1/responses"
EVENT = TypeAdapter(ResponseStreamEvent)
# OpenAI's server sends these, though the SDK's types lack them.
UNTYPED = {"Response": {"store"}, "ResponseErrorEvent": {"error"}}
TEXT_EVENTS = {
    "message": "response.output_text",
    "reasoning": "response.reasoning_text",
    "function_call": "response.function_call_arguments",
}


def extras_check(value):
    if isinstance(value, BaseModel):
        assert set(value.model_extra) <= UNTYPED.get(type(value).__name__, set()), value
        extras_check(list(vars(value).values()))
    elif isinstance(value, list):
        for each in value:
            extras_check(each)


def response_check(response):
    extras_check(Response.model_validate(response, strict=True))
    return response


def events_parse(body):
    *blocks, rest = body.decode().split("\n\n")
    assert rest == ""
    events = []
    for block in blocks:
        name, data = re.fullmatch("event: (.*)\ndata: (.*)", block).groups()
        events.append(json.loads(data))
        assert events[-1]["type"] == name
        extras_check(EVENT.validate_python(events[-1], strict=True))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def text_of(item):
    return item["arguments"] if item["type"] == "function_call" else item["content"][0]["text"]


def item_events_check(item, events):
    """An item's events come in order, and its deltas add up to it."""
    added, *middle, done = events
    assert (added["type"], done["type"]) == tuple(
        f"response.output_item.{word}" for word in ("added", "done")
    )
    empty = {"arguments": ""} if item["type"] == "function_call" else {"content": []}
    assert added["item"] == item | empty | {"status": "in_progress"} and done["item"] == item
    assert {event["item_id"] for event in middle} == {item["id"]}
    if "content" in item:
        opened, *middle, closed = middle
        [part] = item["content"]
        assert (opened["type"], opened["part"]) == (
            "response.content_part.added",
            part | {"text": ""},
        )
        assert (closed["type"], closed["part"]) == ("response.content_part.done", part)
    *deltas, whole = middle
    prefix = TEXT_EVENTS[item["type"]]
    assert all(delta["type"] == f"{prefix}.delta" and delta["delta"] for delta in deltas)
    assert whole["type"] == f"{prefix}.done"
    text = "".join(delta["delta"] for delta in deltas)
    assert text == whole.get("text", whole.get("arguments")) == text_of(item)


def stream_check(events):
    """Gives the final response."""
    created, running, *middle, last = events
    response = last["response"]
    assert last["type"] == f"response.{response['status']}"
    assert (created["type"], running["type"]) == ("response.created", "response.in_progress")
    unknown = dict.fromkeys(["usage", "completed_at", "incomplete_details"])
    start = response | unknown | {"status": "in_progress", "output": []}
    assert created["response"] == running["response"] == start
    indexes = [event["output_index"] for event in middle]
    assert indexes == sorted(indexes) and set(indexes) == set(range(len(response["output"])))
    for index, item in enumerate(response["output"]):
        item_events_check(item, [event for event in middle if event["output_index"] == index])
    return response


def respond(server, input, stream=False, **fields):
    answer = server.ask(RESPONSES, {"input": input, "stream": stream, **fields})
    assert answer.status == 200, answer.body
    return stream_check(events_parse(answer.body)) if stream else response_check(answer.json)


def said(response):
    return [(item["type"], text_of(item)) for item in response["output"]]


def anonymous(value):
    """Without what differs between two responses to the same request."""
    varying = {"id", "call_id", "created_at", "completed_at", "cached_tokens"}
    if isinstance(value, dict):
        return {key: anonymous(each) for key, each in value.items() if key not in varying}
    return [anonymous(each) for each in value] if isinstance(value, list) else value

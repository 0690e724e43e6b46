"""The openai SDK's own helpers, over chat completions and over responses."""

import openai
import pytest
from pydantic import BaseModel

from tests.clients.task import ANSWER, MODEL, PROFILE, QUESTION, REQUEST, Profile, weather


class City(BaseModel):
    city: str


TOOLS = [openai.pydantic_function_tool(City, name="weather")]


@pytest.fixture
def client():
    with openai.OpenAI() as client:
        yield client


def test_chat_completions_finish_a_tool_loop(client):
    messages = [{"role": "user", "content": QUESTION}]
    with client.chat.completions.stream(model=MODEL, messages=messages, tools=TOOLS) as stream:
        message = stream.get_final_completion().choices[0].message
    [call] = message.tool_calls
    output = weather(call.function.parsed_arguments.city)
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": output}]
    with client.chat.completions.stream(model=MODEL, messages=messages, tools=TOOLS) as stream:
        assert "".join(event.delta for event in stream if event.type == "content.delta") == ANSWER


def test_chat_completions_give_a_structured_answer(client):
    messages = [{"role": "user", "content": REQUEST}]
    reply = client.chat.completions.parse(model=MODEL, messages=messages, response_format=Profile)
    assert reply.choices[0].message.parsed == PROFILE


@pytest.mark.parametrize("is_stored", [False, True], ids=["resent", "stored"])
def test_responses_finish_a_tool_loop(client, is_stored):
    items = [{"role": "user", "content": QUESTION}]
    with client.responses.stream(model=MODEL, input=items, tools=TOOLS) as stream:
        first = stream.get_final_response()
    call = first.output[-1]
    output = weather(call.parsed_arguments.city)
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": output}]
    history = {"input": [*items, *first.output, *results]}
    if is_stored:
        history = {"previous_response_id": first.id, "input": results}
    with client.responses.stream(model=MODEL, tools=TOOLS, **history) as stream:
        pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(pieces) == stream.get_final_response().output_text == ANSWER


def test_responses_give_a_structured_answer(client):
    reply = client.responses.parse(model=MODEL, input=REQUEST, text_format=Profile)
    assert reply.output_parsed == PROFILE

"""The anthropic SDK's own helpers. It is slow to import, so only a process that uses it does."""

import pytest

from tests.clients.task import (
    ANSWER,
    MODEL,
    NEW_REQUEST,
    NEW_VALUES,
    PROFILE,
    QUESTION,
    REQUEST,
    THOUGHT,
    Profile,
    weather,
)

USUAL = {"model": MODEL, "max_tokens": 1024}
ASKED = [{"role": "user", "content": QUESTION}]


@pytest.fixture
def anthropic():
    import anthropic

    return anthropic


@pytest.fixture
def client(anthropic):
    with anthropic.Anthropic() as client:
        yield client


def test_streams_finish_a_tool_loop(anthropic, client):
    tools = [anthropic.beta_tool(weather).to_dict()]
    with client.messages.stream(**USUAL, messages=ASKED, tools=tools) as stream:
        first = stream.get_final_message()
    thinking, call = first.content
    assert (thinking.thinking, first.stop_reason) == (THOUGHT, "tool_use")
    result = {"type": "tool_result", "tool_use_id": call.id, "content": weather(**call.input)}
    messages = [*ASKED, first.to_param(), {"role": "user", "content": [result]}]
    with client.messages.stream(**USUAL, messages=messages, tools=tools) as stream:
        assert "".join(stream.text_stream) == ANSWER
        usage = stream.get_final_message().usage
    count = client.messages.count_tokens(model=MODEL, messages=messages, tools=tools)
    assert count.input_tokens == usage.input_tokens + usage.cache_read_input_tokens


def test_the_tool_runner_finishes_a_tool_loop(anthropic, client):
    tools = [anthropic.beta_tool(weather)]
    runner = client.beta.messages.tool_runner(**USUAL, messages=ASKED, tools=tools, stream=True)
    first, second = (stream.get_final_message() for stream in runner)
    assert (first.stop_reason, second.content[0].text) == ("tool_use", ANSWER)


def test_a_stream_gives_a_structured_answer(client):
    messages = [{"role": "user", "content": REQUEST}]
    config = {"format": {"type": "json_schema", "schema": Profile.model_json_schema()}}
    with client.messages.stream(**USUAL, messages=messages, output_config=config) as stream:
        assert Profile.model_validate_json(stream.get_final_text()) == PROFILE


def test_parse_gives_a_structured_answer(client):
    """The SDK rewrites the schema of a dict so that it must be empty."""
    messages = [{"role": "user", "content": NEW_REQUEST}]
    reply = client.messages.parse(**USUAL, messages=messages, output_format=Profile)
    assert reply.parsed_output == Profile(**NEW_VALUES)

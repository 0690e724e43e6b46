"""OpenAI's own client, against a real model under the template of Qwen2.5."""

import json
from typing import Literal

import jsonschema
import openai
import pytest
from pydantic import BaseModel, Field

# It warns of its own method for /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 20}},
    "required": ["city"],
}
WEATHER = {"name": "get_weather", "description": "The weather now", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": WEATHER}]
USUAL = {"model": "smol", "temperature": 0}


@pytest.fixture(scope="module")
def server(serve_for_module, default_model, test_data):
    template = test_data / "chat_templates/qwen2.5-instruct.jinja"
    flags = ["--name", "smol", "--api-key", "right", "--threads", 2, "--max-queue", 2]
    return serve_for_module(*flags, "--chat-template", template, model=default_model)


@pytest.fixture
def client(server):
    with server.official("right") as client:
        yield client


def test_a_stream_agrees_with_the_whole_reply(client):
    request = USUAL | {"messages": QUESTION, "max_completion_tokens": 16, "logprobs": True}
    whole = client.chat.completions.create(**request)
    with client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as stream:
        deltas = [event.delta for event in stream if event.type == "content.delta"]
        streamed = stream.current_completion_snapshot
    [choice] = whole.choices
    assert "Paris" in choice.message.content and len(deltas) > 3
    assert "".join(deltas) == choice.message.content
    assert streamed.choices[0].logprobs.content == choice.logprobs.content
    assert streamed.choices[0].finish_reason == choice.finish_reason
    assert streamed.usage.total_tokens == whole.usage.total_tokens
    assert streamed.usage.prompt_tokens_details.cached_tokens >= 16


def test_completions_and_models(client):
    request = USUAL | {"prompt": "The capital of France is", "max_tokens": 4}
    text = client.completions.create(**request).choices[0].text
    assert "Paris" in text
    chunks = client.completions.create(**request, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == text
    assert [model.id for model in client.models.list()] == [client.models.retrieve("smol").id]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("changes", "kind", "code"),
    [
        ({"model": "other"}, openai.NotFoundError, "model_not_found"),
        ({"temperature": -1}, openai.BadRequestError, "invalid"),
        ({"reasoning_effort": "little"}, openai.BadRequestError, "invalid"),
        (
            {"messages": [{"role": "user", "content": "word " * 9000}]},
            openai.BadRequestError,
            "context_length_exceeded",
        ),
        (
            {"extra_headers": {"Authorization": "Bearer wrong"}},
            openai.AuthenticationError,
            "invalid_api_key",
        ),
    ],
)
def test_errors_are_the_right_exceptions_before_any_stream(client, stream, changes, kind, code):
    with pytest.raises(kind) as caught:
        client.chat.completions.create(**USUAL | {"messages": QUESTION} | changes, stream=stream)
    assert caught.value.code == code


def test_a_full_queue_is_a_rate_limit(server, client):
    endless = USUAL | {"prompt": "Once", "stream": True, "extra_body": {"ignore_eos": True}}
    with client.completions.create(**endless), client.completions.create(**endless):
        with pytest.raises(openai.RateLimitError) as caught:
            client.completions.create(**endless)
        assert caught.value.response.headers["Retry-After"] == "1"
    server.key = "right"
    server.reaches(queue_requests=0)


def test_a_tool_call_takes_two_turns(client):
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    request = USUAL | {"messages": messages, "tools": TOOLS, "max_tokens": 60}
    forced = {"tool_choice": {"type": "function", "function": {"name": "get_weather"}}}
    [choice] = client.chat.completions.create(**request, **forced).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    jsonschema.validate(json.loads(call.function.arguments), PARAMETERS)

    with client.chat.completions.stream(**request, **forced) as stream:
        [streamed] = stream.get_final_completion().choices[0].message.tool_calls
    assert streamed.function.arguments == call.function.arguments

    messages += [
        choice.message,
        {"role": "tool", "tool_call_id": call.id, "content": "Sunny, 21 C"},
    ]
    second = client.chat.completions.create(
        **request | {"max_tokens": 12}, extra_body={"return_token_ids": True}
    )
    assert second.choices[0].message.content
    shown = client.post(
        "../detokenize", cast_to=object, body={"tokens": second.choices[0].prompt_token_ids}
    )["prompt"]
    arguments = json.dumps(json.loads(call.function.arguments), ensure_ascii=False)
    assert f'<tool_call>\n{{"name": "get_weather", "arguments": {arguments}}}\n' in shown
    assert "<tool_response>\nSunny, 21 C\n" in shown


def test_parse_gives_a_pydantic_model(client):
    class City(BaseModel):
        name: str = Field(max_length=20)
        millions: float | None

    class Country(BaseModel):
        capital: City
        continent: Literal["Europe", "Asia"]

    reply = client.chat.completions.parse(**USUAL, messages=QUESTION, response_format=Country)
    assert isinstance(reply.choices[0].message.parsed.capital, City)

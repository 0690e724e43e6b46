"""pydantic-ai, over all three APIs. It is slow to import, so only a process that uses it does."""

import asyncio

import pytest

from tests.clients.task import ANSWER, MODEL, PROFILE, QUESTION, REQUEST, THOUGHT, Profile, weather


@pytest.fixture
def pydantic_ai():
    import pydantic_ai

    return pydantic_ai


@pytest.fixture(params=["openai", "openai-chat", "anthropic"])
def model(request):
    return f"{request.param}:{MODEL}"


def test_an_agent_finishes_a_tool_loop(pydantic_ai, model):
    async def run():
        agent = pydantic_ai.Agent(model, instructions="Be brief.", tools=[weather])
        async with agent, agent.run_stream(QUESTION) as result:
            return result, [piece async for piece in result.stream_text(delta=True)]

    result, pieces = asyncio.run(run())
    _, first, _, _ = result.all_messages()
    thinking, call = first.parts
    assert "".join(pieces) == ANSWER and call.args_as_dict() == {"city": "Paris"}
    # It keeps the raw reasoning of the Responses API apart from a summary.
    assert (thinking.content or "".join(thinking.provider_details["raw_content"])) == THOUGHT


def test_an_agent_gives_a_structured_answer(pydantic_ai, model):
    async def run():
        agent = pydantic_ai.Agent(model, output_type=Profile)
        async with agent, agent.run_stream(REQUEST) as result:
            return await result.get_output()

    assert asyncio.run(run()) == PROFILE

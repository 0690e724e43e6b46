"""openai-agents. It is slow to import, so only a process that uses it does."""

import asyncio

import pytest

from tests.clients.task import ANSWER, MODEL, PROFILE, QUESTION, REQUEST, Profile, weather


@pytest.fixture
def agents():
    import agents

    agents.set_tracing_disabled(True)
    return agents


@pytest.fixture(scope="module")
def loop():
    """The framework keeps its connections between runs, so they must share an event loop."""
    with asyncio.Runner() as runner:
        yield runner


async def run_streamed(agents, agent, text):
    """Gives the result, and the text that was streamed."""
    result = agents.Runner.run_streamed(agent, text, max_turns=2)
    events = [e.data async for e in result.stream_events() if e.type == "raw_response_event"]
    return result, "".join(e.delta for e in events if e.type == "response.output_text.delta")


def test_an_agent_finishes_a_tool_loop(agents, loop):
    tools = [agents.function_tool(weather)]
    agent = agents.Agent("Forecaster", instructions="Be brief.", model=MODEL, tools=tools)
    result, streamed = loop.run(run_streamed(agents, agent, QUESTION))
    assert result.final_output == streamed == ANSWER and len(result.raw_responses) == 2


def test_an_agent_gives_a_structured_answer(agents, loop):
    """The framework itself refuses a dict in a strict schema, before it asks any server."""
    schema = agents.AgentOutputSchema(Profile, strict_json_schema=False)
    agent = agents.Agent("Owner", model=MODEL, output_type=schema)
    result, _ = loop.run(run_streamed(agents, agent, REQUEST))
    assert result.final_output == PROFILE

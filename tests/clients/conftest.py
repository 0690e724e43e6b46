"""One server for every client, and an environment that points the clients at it."""

import os

import pytest

from tests.clients import task
from tests.server import scripted
from tests.server.conftest import servers

KEY = "right"
CLIENTS_PREFIXES = ("OPENAI_", "ANTHROPIC_", "PYDANTIC_AI_", "LOGFIRE_", "OTEL_")


@pytest.fixture(scope="session")
def server(troupe, tmp_path_factory):
    markers = (*scripted.MARKERS, task.CHATTER)
    model = scripted.write(tmp_path_factory.mktemp("scripted"), task.SCRIPT, markers=markers)
    with servers(troupe, model, tmp_path_factory) as start:
        yield start("--name", task.MODEL, "--api-key", KEY)


@pytest.fixture(autouse=True)
def environment(server, monkeypatch):
    """Clients get only an address and a key, and send nothing anywhere else."""
    for name in list(os.environ):
        if name.startswith(CLIENTS_PREFIXES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    url = f"http://127.0.0.1:{server.port}"
    variables = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": KEY}
    variables |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}
    variables |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "OTEL_SDK_DISABLED": "true"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

"""Servers of a tiny model, which must all stop cleanly."""

import contextlib
import json
import os

import pytest

from tests.cli.conftest import FOREIGN_VARIABLES
from tests.ranks.processes import wait_for
from tests.server import scripted
from tests.server.client import Server

TEMPLATE = (
    "{% for message in messages %}[{{ message.role }}]{{ message.content }}<|end|>{% endfor %}"
    "[assistant]"
)
THINK_END = 257
END = 261


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Seeded weights, and a token for each byte and each marker."""
    from tokenizers import Tokenizer

    from tests.oracle import checkpoints

    settings = {"vocab_size": END + 1, "eos_token_id": END, "max_position_embeddings": 32768}
    folder = checkpoints.write(tmp_path_factory.mktemp("model"), checkpoints.TINY | settings)
    checkpoints.tokenizer_write(folder, 256)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    tokenizer.add_special_tokens(["[TOOL_CALLS]", "<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"chat_template": TEMPLATE, "bos_token": "", "eos_token": "<|end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text('{"do_sample": false}')
    return folder


@contextlib.contextmanager
def servers(troupe, model, folders):
    with contextlib.ExitStack() as stack:

        def start(*flags, model=model, variables=None, waits=True):
            """A later flag wins, so a test can overrule the usual ones."""
            usual = ["--devices", "cpu", "--threads", 1, "--port", 0]
            usual += [] if "--name" in flags else ["--name", "tiny"]
            foreign = (*FOREIGN_VARIABLES, "TROUPE_API_KEY", "VLLM_API_KEY")
            own = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
            own |= {"HF_HUB_OFFLINE": "1"} | (variables or {})
            command = [troupe, "serve", model, *usual, *flags]
            server = Server(command, folders.mktemp("server") / "files", env=own)
            stack.callback(server.popen.kill)
            stack.callback(server.stop)
            if waits:
                server.says("serving ")
            return server

        yield start


@pytest.fixture
def serve(troupe, model, tmp_path_factory):
    """serve(*flags) gives a server that is ready."""
    with servers(troupe, model, tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def serve_for_module(troupe, model, tmp_path_factory):
    with servers(troupe, model, tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module()


@pytest.fixture(scope="module")
def serve_script(troupe, tmp_path_factory):
    """serve_script(script, *flags, **options) gives a server whose model says the script, until the
    module ends. The options are those of scripted.write."""
    with servers(troupe, None, tmp_path_factory) as start:

        def start_scripted(script, *flags, waits=True, **options):
            model = scripted.write(tmp_path_factory.mktemp("scripted"), script, **options)
            return start(*flags, model=model, waits=waits)

        yield start_scripted


@pytest.fixture
def guarded(server):
    """A healthy client is not harmed, and afterwards all the memory comes back."""
    with server.unharmed():
        yield server
    wait_for(lambda: server.metrics["request_memory_bytes"] < 1024, lambda: server.metrics)

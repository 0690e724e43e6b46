"""A tiny model under every name that the manual gives a model."""

import functools
import json
import re
import subprocess

import pytest

from tests.conftest import DEFAULT_MODEL
from tests.docs.shell import Shell

TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}<tool_call></tool_call>{% endif %}"
    "{% for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}[assistant]"
)


def cache_add(hub, name, folder):
    repository = hub / f"models--{name.replace('/', '--')}"
    commit = "a" * 40
    for part in ("refs", "snapshots"):
        (repository / part).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    (repository / "snapshots" / commit).symlink_to(folder)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    from tests.oracle import checkpoints

    models = tmp_path_factory.mktemp("models")
    # With many end tokens, an answer that has no limit is still short.
    settings = {"max_position_embeddings": 8192, "eos_token_id": list(range(315, 331))}
    folder = checkpoints.write(models / "MODEL", checkpoints.TINY | settings)
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    (models / "MODEL-AWQ").symlink_to(folder)
    for name in (DEFAULT_MODEL, "OWNER/NAME"):
        cache_add(models / "hub", name, folder)
    return models


@pytest.fixture
def shell(tmp_path, build_dir, models, reserve_port):
    shell = Shell(tmp_path, build_dir, models, reserve_port)
    yield shell
    shell.close()


@pytest.fixture(scope="session")
def flags_of(troupe):
    """flags_of(command) gives those in its help. With no command, it gives the commands."""

    @functools.cache
    def read(*command):
        text = subprocess.check_output([troupe, *command, "--help"], text=True)
        return set(
            re.findall(r"^  (?:-\w, )?(--[\w-]+)" if command else r"^  (\w+) \[", text, re.M)
        )

    return read

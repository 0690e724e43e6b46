"""A tiny chat model, a hub on loopback, and ways to start the program."""

import json
import os
import shutil
import subprocess

import pytest

from tests.cli.mock_hub import MockHub

TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{{ mood | default('') }}"
    "{% for message in messages %}"
    "{% if message.role == 'rude' %}{{ raise_exception('no rude roles') }}{% endif %}"
    "[{{ message.role }}]{{ message.content }}<|end|>"
    "{% endfor %}[assistant]"
)
FOREIGN_VARIABLES = ("HF_", "HUGGING", "TRANSFORMERS_", "TROUPE_CLUSTER_KEY")
FOREIGN_VARIABLES += ("OMPI_", "PMI", "SLURM_", "MASTER_", "WORLD_SIZE")


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Seeded weights, a token for each byte, tokens t256 to t329, and <|end|> as token 330."""
    from tokenizers import Tokenizer

    from tests.oracle import checkpoints

    settings = checkpoints.TINY | {"eos_token_id": 330, "max_position_embeddings": 32768}
    folder = checkpoints.write(tmp_path_factory.mktemp("model"), settings)
    checkpoints.tokenizer_write(folder, 330)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    (folder / "generation_config.json").write_text('{"do_sample": false}')
    return folder


@pytest.fixture
def longrope(model, tmp_path):
    """The chat model with LongRoPE, whose original context is 2,048."""
    from tests.oracle.cases import long_context

    folder = shutil.copytree(model, tmp_path / "longrope")
    config = json.loads((folder / "config.json").read_text())
    config["rope_parameters"] = long_context.longrope(8, original_max_position_embeddings=2048)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def expert_shape(tmp_path):
    """A folder with only config.json. In each of 3 layers, a token picks 2 of 16 experts."""
    config = {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe"}
    config |= {"dtype": "bfloat16", "vocab_size": 320, "max_position_embeddings": 512}
    config |= {"num_hidden_layers": 3, "hidden_size": 64, "intermediate_size": 96}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    config |= {"num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    (tmp_path / "experts").mkdir()
    (tmp_path / "experts" / "config.json").write_text(json.dumps(config))
    return tmp_path / "experts"


@pytest.fixture
def environment(tmp_path):
    """Without the user's hub, proxy or launcher, and offline until a test asks for `hub`."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(FOREIGN_VARIABLES) and "PROXY" not in name.upper()
    }
    return kept | {"HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1"}


@pytest.fixture
def hub(environment, reserve_port):
    with MockHub(reserve_port(), reserve_port()) as mock:
        del environment["HF_HUB_OFFLINE"]
        environment["HF_ENDPOINT"] = mock.url
        yield mock


@pytest.fixture
def start(troupe, environment, tmp_path):
    """start(*arguments) gives a running process, with pipes unless told otherwise."""
    processes = []

    def begin(*arguments, variables=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [troupe, *map(str, arguments)]
        if arguments[:1] in (("run",), ("batch",), ("bench",)):
            command[2:2] = ["--devices", "cpu"]
        own = environment | {name: str(value) for name, value in (variables or {}).items()}
        process = subprocess.Popen(command, env=own, cwd=tmp_path, **pipes | options)
        processes.append(process)
        return process

    yield begin
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def cli(start):
    """cli(*arguments) runs the program to its end, checks its status, and gives what it printed."""

    def run(*arguments, stdin="", status=0, **options):
        process = start(*arguments, **options)
        out, err = process.communicate(stdin.encode() if isinstance(stdin, str) else stdin)
        done = subprocess.CompletedProcess(
            arguments, process.returncode, (out or b"").decode(), err.decode(errors="replace")
        )
        assert done.returncode == status, done.stderr
        assert "Sanitizer" not in done.stderr
        return done

    return run

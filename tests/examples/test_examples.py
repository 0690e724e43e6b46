"""The examples run, and do what their comments say."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.oracle import checkpoints

TEMPLATE = "{% for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}[]"


def finish(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status, done.stdout + done.stderr
    return done


def run(program, *arguments):
    return finish(program, *arguments).stdout


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture(scope="module")
def endless_model(tmp_path_factory):
    """It has no end token, so an answer's length is known."""
    settings = checkpoints.TINY | {"eos_token_id": None}
    folder = checkpoints.write(tmp_path_factory.mktemp("endless"), settings)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture
def answers(batch, endless_model):
    """answers(conversations, max_tokens) gives what the program says to each."""

    def ask(conversations, max_tokens):
        requests = [{"messages": turns, "max_tokens": max_tokens} for turns in conversations]
        return [
            reply["choices"][0]["message"]["content"] for reply in batch(endless_model, requests)
        ]

    return ask


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """The examples would take a GPU, whose bits are not those of `batch`'s CPU."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_hello_answers_its_question(build_dir, default_model):
    assert "Paris" in run(build_dir / "hello", default_model)


def test_the_prompts_that_deadlock_deepspeed_mii_finish_unchanged(build_dir, tmp_path):
    folder = checkpoints.write(tmp_path, checkpoints.TINY | {"max_position_embeddings": 4096})
    *lines, verdict = run(build_dir / "full_pool", folder).splitlines()
    in_turn, at_once = (
        {name: int(value) for name, value in (word.split("=") for word in line.split()[2:])}
        for line in lines
    )

    assert (in_turn["requests_finished"], in_turn["output_tokens"]) == (80, 80 * 256)
    # Each round caches 92 blocks, so the pool's 617 were evicted about twice over.
    assert 617 - 4 <= in_turn["kv_blocks_cached"] <= 617
    assert (at_once["requests_finished"], at_once["output_tokens"]) == (4, 4 * 256)
    assert at_once["preemptions"] > 0 and at_once["recomputed_tokens"] > 0
    assert in_turn["kv_blocks_held"] == at_once["kv_blocks_held"] == 0
    assert verdict == "Every token and logprob is the same as alone."


def test_chat_remembers_what_it_was_told_and_reads_it_only_once(build_dir, default_model):
    turns = b"My name is Maria. Say hello.\nWhat is my name?\n"
    done = finish(build_dir / "chat", default_model, input=turns)
    assert "Maria" in done.stdout.splitlines()[-1]
    (cold, first), (warm, _) = re.findall(r"(\d+) of (\d+) prompt tokens", done.stderr)
    assert int(cold) == 0 and int(warm) > int(first)


def test_chat_forgets_its_oldest_turn_to_fit(build_dir, endless_model, answers):
    lines = ["a" * 300, "b" * 300]
    done = finish(build_dir / "chat", endless_model, input="\n".join(lines).encode())
    assert done.stdout == "\n".join(answers([[user(line)] for line in lines], 64)) + "\n"
    assert done.stderr.count("forgotten") == 1


@contextlib.contextmanager
def serving(build_dir, model):
    command = [build_dir / "epoll_service", model, "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.address = ("127.0.0.1", int(process.stdout.readline().split()[-1]))
            yield process
        finally:
            process.kill()


@pytest.fixture
def service(build_dir, endless_model):
    with serving(build_dir, endless_model) as process:
        yield process


def send(service, text):
    client = socket.create_connection(service.address)
    client.sendall(text.encode())
    return client


def receive(client):
    with client, client.makefile("rb") as stream:
        return stream.read().decode()


def test_the_service_answers_many_at_once_and_drains_on_ctrl_c(service, answers):
    questions = [f"问题 {number}" for number in range(24)]
    expected = answers([[user(question)] for question in questions], 256)
    assert len(set(expected)) > 1
    with send(service, "a line that never ends"):
        clients = [send(service, question + "\n") for question in questions]
        assert all(client.recv(1, socket.MSG_PEEK) for client in clients)
        service.send_signal(signal.SIGINT)
        assert [receive(client) for client in clients] == [text + "\n" for text in expected]
        assert service.communicate()[0] == "ok after 256 tokens\n" * 24
    assert service.returncode == 0


def test_the_service_cancels_for_a_client_that_leaves(build_dir, default_model):
    with serving(build_dir, default_model) as service:
        with send(service, "Write a long story about a dragon.\n") as client:
            assert client.recv(1)
        assert service.stdout.readline().startswith("cancelled after")


def test_the_service_says_why_it_refuses_a_prompt(service):
    assert re.match("error: .* the context holds", receive(send(service, "x" * 600 + "\n")))


def test_extract_finds_the_facts(build_dir, default_model):
    printed = run(
        build_dir / "extract", default_model, "Maria is 34 years old and lives in Lisbon."
    )
    assert json.loads(printed) == {"name": "Maria", "age": 34, "city": "Lisbon"}


def test_extract_keeps_to_the_schema_whatever_the_model_would_say(build_dir, tmp_path):
    checkpoints.write(tmp_path, checkpoints.TINY | {"max_position_embeddings": 2048})
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    person = json.loads(run(build_dir / "extract", tmp_path, "Nobody"))
    assert list(map(type, person.values())) == [str, int, str] and 0 <= person["age"] <= 130


def test_a_killed_rank_changes_no_bit_of_the_answer(build_dir, endless_model):
    done = finish(build_dir / "killed_rank", endless_model)
    assert re.fullmatch(
        r"Killed rank 1 at token \d+\.\n"
        r"group_restarts=1 recomputed_tokens=[1-9]\d*\n"
        r"Every token and logprob is the same as before\.\n",
        done.stdout,
    )
    assert "killed by signal 9" in done.stderr


@pytest.fixture
def python(build_dir):
    """-S leaves out every installed package."""
    command = [sys.executable, "-S", ROOT / "examples/stream.py"]
    environment = os.environ | {"LD_LIBRARY_PATH": str(build_dir), "PYTHONUTF8": "1"}
    return lambda *arguments, **options: finish(*command, *arguments, env=environment, **options)


def test_python_streams_the_answer_that_the_program_gives(python, endless_model, answers):
    [expected] = answers([[user("你好")]], None)
    assert python(endless_model, "你好").stdout == expected + "\n"


def test_python_gets_the_errors_of_an_open_and_of_a_request(python, endless_model, tmp_path):
    assert "absent" in python(tmp_path / "absent", "Hi", status=1).stderr
    assert "the context holds" in python(endless_model, "x" * 600, status=1).stderr

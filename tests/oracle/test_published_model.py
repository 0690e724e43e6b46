"""A published checkpoint, served from a GPU's tuned kernels."""

import http.client
import json

import numpy as np
import pytest
import torch

from bench.program import Troupe
from bench.serving import metrics_read, serving
from tests.oracle import scores

CHATS = 200
TASKS = ["Tell me about", "Write a short poem on", "Give three facts about", "Explain to a child"]
TOPICS = ["rivers", "the Moon", "prime numbers", "bread", "Zoë's 你好", "chess", "volcanoes"]


def chat(number):
    """Greedy or sampled, with a prompt of 30 to 1,500 tokens."""
    topic = TOPICS[number % len(TOPICS)]
    notes = "".join(f"Note {i}: {TOPICS[i * number % 7]}. " for i in range(number * 37 % 160))
    return {
        "messages": [{"role": "user", "content": f"{notes}{TASKS[number % len(TASKS)]} {topic}."}],
        "max_tokens": 16 + number % 80,
        "temperature": number % 2,
        "seed": number,
        "logprobs": True,
        "top_logprobs": 3,
        "return_token_ids": True,
    }


def ask_at_once(port, bodies):
    """Holds back each request's last byte, so that all arrive together."""
    connections = [http.client.HTTPConnection("127.0.0.1", port) for _ in bodies]
    for connection, body in zip(connections, bodies, strict=True):
        data = json.dumps(body).encode()
        connection.request("POST", "/v1/chat/completions", data, {"Content-Length": len(data) + 1})
    for connection in connections:
        connection.send(b"\n")
    replies = [json.load(connection.getresponse()) for connection in connections]
    for connection in connections:
        connection.close()
    return replies


def ask(port, body):
    return ask_at_once(port, [body])[0]


@pytest.fixture(scope="module")
def port(gpu, troupe, default_model):
    flags = ("--devices", gpu, "--kv-memory", "8G")  # holds all 200 chats, and leaves the rest
    with serving(Troupe(str(troupe), [], 120), default_model, *flags) as port:
        yield port


def test_it_answers_about_as_exactly_as_transformers_in_bfloat16(port, gpu, default_model, figure):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    answer = ask(port, {"messages": question, "temperature": 0})["choices"][0]["message"]["content"]
    figure(f"it says {answer!r}")
    assert "Paris" in answer

    runs = [scores.from_reply(ask(port, chat(i) | {"prompt_logprobs": 0})) for i in range(24)]
    peers = scores.from_transformers(
        scores.transformers_load(default_model, torch.bfloat16, gpu), runs
    )
    references = scores.from_transformers(
        scores.transformers_load(default_model, torch.float32, gpu), runs
    )
    ratios = []
    for name, part, summary in [
        ("mean in prefill", "prompt_logprobs", np.mean),
        ("mean in decode", "output_logprobs", np.mean),
        ("largest", "logprobs", np.max),
    ]:
        ours, theirs = (summary(scores.errors(side, references, part)) for side in (runs, peers))
        figure(f"{name}: {ours:.1e} against transformers' {theirs:.1e}, ratio {ours / theirs:.2f}")
        ratios.append(ours / theirs)
    assert all(ratio <= 1.5 for ratio in ratios)


def test_the_default_kernels_are_not_the_portable_ones(port, batch, gpu, default_model):
    tuned = scores.from_reply(ask(port, chat(2)))
    replies = [
        batch(default_model, [chat(2)], "--kernels", kernels, "--kv-memory", "1G", devices=gpu)[0]
        for kernels in ("auto", "portable")
    ]
    assert [scores.from_reply(reply) == tuned for reply in replies] == [True, False]


def test_it_gives_the_same_bits_alone_and_batched(port, figure):
    alone = [ask(port, chat(i) | {"cache_salt": f"alone {i}"}) for i in range(CHATS)]
    steps = metrics_read(port)["steps_total"]
    together = ask_at_once(port, [chat(i) for i in range(CHATS)])
    steps = metrics_read(port)["steps_total"] - steps

    tokens = sum(reply["usage"]["completion_tokens"] for reply in together)
    figure(f"{tokens} tokens in {steps:.0f} steps")
    assert tokens > 10 * steps
    assert [reply["choices"] for reply in together] == [reply["choices"] for reply in alone]

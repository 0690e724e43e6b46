"""Trained models say what transformers has them say."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from tests.oracle import scores

# Each has the settings of its chat template.
LARGE_MODELS = {
    "ibm-granite/granite-3.1-1b-a400m-instruct": {},
    "HuggingFaceTB/SmolLM3-3B": {"enable_thinking": False},
}
CHATS = [
    [{"role": "user", "content": "What is the capital of France?"}],
    [
        {"role": "system", "content": "Answer in one sentence."},
        {"role": "user", "content": "My name is Zoë, and I am 42. 你好!"},
        {"role": "assistant", "content": "Hello, Zoë."},
        {"role": "user", "content": "What is my name?"},
    ],
]


def references_read(folder):
    return [json.loads(line) for line in (folder / "reference.jsonl").read_text().splitlines()]


def story_request(reference):
    return scores.request(reference["prompt"], len(reference["token_ids"]))


@pytest.mark.parametrize("name", ["stories", "stories-wide"])
def test_the_cpu_gives_the_reference_tokens_and_logprobs(batch, test_data, figure, name):
    folder = test_data / "models" / name
    references = references_read(folder)
    replies = batch(folder, [story_request(reference) for reference in references])
    errors = []
    for reply, reference in zip(replies, references, strict=True):
        run = scores.from_reply(reply)
        assert run.prompt == reference["prompt_token_ids"]
        assert run.output == reference["token_ids"]
        text = reply["choices"][0]["text"]
        assert reference["prompt"] + text == reference["prompt_and_completion"]
        errors.extend(scores.distances(run.output_logprobs, reference["logprobs"]))
    figure(f"largest error {np.max(errors):.1e} over {len(errors)} tokens")
    assert np.max(errors) < scores.FLOAT32_TOLERANCE


def test_stories_wide_tells_its_story(batch, test_data, figure, devices):
    folder = test_data / "models/stories-wide"
    references = references_read(folder)
    along = [
        scores.request(reference["prompt_token_ids"] + reference["token_ids"], 1, prompt_logprobs=0)
        for reference in references
    ]
    stories = [story_request(reference) for reference in references]
    replies = batch(folder, along + stories, "--kv-memory", "256M", devices=devices)
    runs = [scores.from_reply(reply) for reply in replies]

    errors = []
    divergences = []
    for reference, scored, told in zip(
        references, runs[: len(along)], runs[len(along) :], strict=True
    ):
        expected = reference["token_ids"]
        errors.extend(
            scores.distances(scored.prompt_logprobs[-len(expected) :], reference["logprobs"])
        )
        flips = np.flatnonzero(np.array(told.output) != expected)
        divergences.extend((int(at), reference["margins"][at]) for at in flips[:1])
    story = replies[len(along)]["choices"][0]["text"]
    figure(f"mean error {np.mean(errors):.1e}, largest {np.max(errors):.1e}")
    figure(f"greedy output leaves the reference at (token, margin) {divergences}: {story[:160]!r}")

    assert np.mean(errors) < 0.02
    assert story.startswith("Once upon a time, there was a little girl named Lily. She loved to")
    # In 16 bits a near tie may go the other way. bfloat16 spaces logits of 16 to 32 by 0.125.
    assert all(margin < 0.125 for _, margin in divergences)


def test_the_default_model_agrees_with_transformers(batch, default_model, figure):
    published_model_check(batch, default_model, figure)


@pytest.mark.timeout(3600)
@pytest.mark.skipif(
    not os.environ.get("TROUPE_TEST_LARGE_MODELS"),
    reason="it downloads gigabytes: set TROUPE_TEST_LARGE_MODELS=1",
)
@pytest.mark.parametrize("name", LARGE_MODELS)
def test_a_larger_published_model_agrees_with_transformers(troupe, batch, figure, name):
    pull = subprocess.run([troupe, "pull", name], capture_output=True, text=True)
    assert pull.returncode == 0, pull.stderr
    published_model_check(batch, Path(pull.stdout.strip()), figure, **LARGE_MODELS[name])


def published_model_check(batch, folder, figure, **template_settings):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    text = "def fibonacci(n):\n    # 1, 1, 2, 3, 5, 8 …\n"
    chat = {"max_tokens": 24, "temperature": 0, "logprobs": True, "return_token_ids": True}
    chat["chat_template_kwargs"] = template_settings
    requests = [chat | {"messages": messages} for messages in CHATS]
    requests.append(scores.request(text, 24, prompt_logprobs=0))
    replies = batch(folder, requests)
    runs = [scores.from_reply(reply) for reply in replies]

    prompts = tokenizer.apply_chat_template(CHATS, add_generation_prompt=True, **template_settings)[
        "input_ids"
    ]
    assert [run.prompt for run in runs] == [*prompts, tokenizer.encode(text)]

    model = scores.transformers_load(folder)
    for run, reply in zip(runs[: len(CHATS)], replies, strict=False):
        expected = model.generate(torch.tensor([run.prompt]), do_sample=False, max_new_tokens=24)
        assert run.prompt + run.output == expected[0].tolist()
        answer = reply["choices"][0]["message"]["content"]
        assert answer == tokenizer.decode(run.output, skip_special_tokens=True)
    answer = replies[0]["choices"][0]["message"]["content"]
    figure(f"it says {answer!r}")
    assert "Paris" in answer

    references = scores.from_transformers(model, runs)
    decode = scores.errors(runs, references, "output_logprobs").max()
    prefill = scores.errors(runs[-1:], references[-1:], "prompt_logprobs").max()
    figure(f"largest error {prefill:.1e} in prefill, {decode:.1e} in decode")
    assert prefill < scores.FLOAT32_TOLERANCE
    assert decode < scores.FLOAT32_TOLERANCE


def test_in_bfloat16_the_cpu_is_about_as_exact_as_transformers(batch, default_model, figure):
    tokenizer = AutoTokenizer.from_pretrained(default_model)
    prompts = tokenizer.apply_chat_template(CHATS, add_generation_prompt=True)["input_ids"]
    runs = scores.from_troupe(batch, default_model, prompts, 24, "--dtype", "bfloat16")
    model = scores.transformers_load(default_model, torch.bfloat16)
    peers = scores.from_transformers(model, runs)
    references = scores.from_transformers(model.float(), runs)
    ours, theirs = (scores.errors(side, references).mean() for side in (runs, peers))
    figure(f"mean error {ours:.1e} against transformers' {theirs:.1e}, ratio {ours / theirs:.2f}")
    assert ours <= 1.5 * theirs
    can_round = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    assert (ours > scores.FLOAT32_TOLERANCE) == can_round

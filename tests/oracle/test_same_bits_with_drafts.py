"""Speculation changes no bit on either back end, and halves a real model's steps when it copies."""

import json
import random

from bench.speculation import request_make
from tests.oracle import checkpoints, scores

# Each mostly says one token, so that drafts are often right and often wrong.
SAMPLING = [
    {"temperature": 1.0},
    {"frequency_penalty": 0.03, "presence_penalty": 0.2, "logprobs": 3},
    {"temperature": 0.8, "top_k": 20, "top_p": 0.99, "repetition_penalty": 1.05},
    {"temperature": 1.0, "top_p": 0.98, "n": 2},
    {"temperature": 0.9, "min_p": 0.001, "prompt_logprobs": 1},
    {"temperature": 1.0, "min_tokens": 30, "stop_token_ids": [301]},
]
BIASED = {"logit_bias": {"300": 17, "301": 14}}


def test_drafts_change_no_bit(batch, shaped_model, tmp_path, figure, devices):
    folder = shaped_model("qwen2-7b", devices)
    longest, count = (40, 6) if devices == "cpu" else (2500, 36)
    lengths = random.Random(0).choices(range(1, longest), k=count)
    requests = [
        scores.request(prompt, 60, seed=index, **BIASED, **SAMPLING[index % len(SAMPLING)])
        for index, prompt in enumerate(checkpoints.random_prompts(folder, lengths))
    ]

    def run(*flags):
        path = tmp_path / "stats.json"
        flags += ("--kv-memory", "1G", "--stats", path)
        replies = batch(folder, requests, *flags, devices=devices)
        return [json.dumps(reply["choices"]) for reply in replies], json.loads(path.read_text())

    plain, _ = run()
    # On a GPU, a step of few drafts replays a graph and one of many does not.
    for drafts, most in [(3, 2), (16, 1)] + [(7, 64)] * (devices != "cpu"):
        drafted, stats = run("--speculate", drafts, "--max-batch", most)
        accepted, made = stats["draft_tokens_accepted"], stats["draft_tokens"]
        figure(f"--speculate {drafts} --max-batch {most}: {accepted} of {made} drafts accepted")
        assert drafted == plain
        assert 0 < accepted < made


def test_copying_takes_half_the_steps_or_fewer(batch, default_model, tmp_path, figure):
    path = tmp_path / "stats.json"
    request = request_make("copy", 0, 60)
    [reply] = batch(default_model, [request], "--speculate", 4, "--stats", path)
    steps, tokens = json.loads(path.read_text())["steps"], reply["usage"]["completion_tokens"]
    figure(f"{tokens} tokens in {steps} steps")
    assert tokens == 60 and steps <= tokens / 2

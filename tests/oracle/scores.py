"""Logprobs along given tokens, from Troupe and from transformers, and the distance between them."""

from dataclasses import dataclass

import numpy as np
import torch
from transformers import AutoConfig

from tests.oracle.checkpoints import config_read, model_class, torch_device

FLOAT32_TOLERANCE = 1e-3
# A token that picks another expert disturbs the rest of its sequence. So in 16 bits, a model with
# experts is compared over these prompts too.
LENGTHS_FOR_EXPERTS = list(range(10, 70, 2))


@dataclass
class Scored:
    """A prompt and its continuation. Prefill scores the one, and decode the other."""

    prompt: list[int]
    output: list[int]
    prompt_logprobs: list[float]  # of every token but the first
    output_logprobs: list[float]

    @property
    def logprobs(self):
        return self.prompt_logprobs + self.output_logprobs


def request(prompt, max_tokens, **fields):
    return {
        "prompt": prompt,
        "max_tokens": max_tokens,
        "temperature": 0,
        "ignore_eos": True,
        "logprobs": 0,
        "return_token_ids": True,
    } | fields


def from_reply(reply):
    choice = reply["choices"][0]
    prompt = choice["prompt_token_ids"]
    scored = choice.get("prompt_logprobs")
    pairs = zip(prompt[1:], scored[1:], strict=True) if scored else []
    logprobs = choice["logprobs"]
    return Scored(
        prompt,
        choice["token_ids"],
        [entry[str(token)]["logprob"] for token, entry in pairs],
        logprobs.get("token_logprobs") or [entry["logprob"] for entry in logprobs["content"]],
    )


def from_troupe(batch, folder, prompts, max_tokens, *flags, devices="cpu"):
    """It samples, because a random model's greedy output soon repeats one token."""
    requests = [
        request(prompt, max_tokens, prompt_logprobs=0, temperature=1, seed=seed)
        for seed, prompt in enumerate(prompts)
    ]
    runs = [from_reply(reply) for reply in batch(folder, requests, *flags, devices=devices)]
    assert [run.prompt for run in runs] == prompts
    assert all(len(run.output) == max_tokens for run in runs)
    return runs


def transformers_load(folder, dtype=torch.float32, devices="cpu"):
    config = AutoConfig.from_pretrained(folder)
    options = {"dtype": dtype, "experts_implementation": "eager"}
    if getattr(config, "attn_logit_softcapping", None):
        options["attn_implementation"] = "eager"  # the default leaves the cap out
    return model_class(config).from_pretrained(folder, **options).to(torch_device(devices))


def has_experts(folder):
    config = config_read(folder)
    return bool(config.get("num_experts_per_tok") or config.get("enable_moe_block"))


@torch.no_grad()
def from_transformers(model, runs):
    """The same tokens as in `runs`, each sequence scored in one pass."""
    rescored = []
    for run in runs:
        tokens = torch.tensor(run.prompt + run.output, device=model.device)
        logits = model(tokens[None, :-1], use_cache=False).logits[0]
        logprobs = logits.float().log_softmax(-1).gather(1, tokens[1:, None])[:, 0].tolist()
        split = len(run.prompt) - 1
        rescored.append(Scored(run.prompt, run.output, logprobs[:split], logprobs[split:]))
    return rescored


def distances(ours, theirs):
    """NaN carries through `max` and `mean` of the result, and then fails any `<`."""
    pairs = list(zip(ours, theirs, strict=True))
    assert pairs
    return np.array([abs(a - b) for a, b in pairs])


def errors(runs, references, part="logprobs"):
    pairs = zip(runs, references, strict=True)
    return np.concatenate([distances(getattr(a, part), getattr(b, part)) for a, b in pairs])


def ratios_with_experts(ours, theirs):
    """Compares two sets of errors in 16 bits. Each result should be at most 1.5.

    Rounding makes a few tokens pick another expert, and their large errors would decide a mean or a
    maximum by chance. So this compares the medians, and the shares of outliers. transformers' share
    first gains 4% of all tokens, because it may by chance have almost none."""
    bound = 10 * np.median(theirs)
    own, peer = (np.mean(~(side <= bound)) for side in (ours, theirs))
    return {"median": np.median(ours) / np.median(theirs), "outliers": own / (peer + 0.04)}

"""Requests that between them use all the state that a rank keeps, and what their replies hold."""

import json

SAMPLING = [
    {"temperature": 0, "frequency_penalty": 0.6, "presence_penalty": 0.3},
    {"logprobs": 3, "prompt_logprobs": 1},
    {"top_k": 40, "top_p": 0.9, "repetition_penalty": 1.3},
    {"n": 2, "logit_bias": {"300": 2}},
]
TOKENS = 40
STREAMS = [
    {
        "prompt": [(7 * position + index % 2) % 331 for position in range(3 + 5 * index)],
        "max_tokens": TOKENS,
        "temperature": 1,
        "seed": index,
        "ignore_eos": True,
        "logprobs": 0,
        "return_token_ids": True,
    }
    | SAMPLING[index % len(SAMPLING)]
    for index in range(8)
]


def bits(replies):
    """As JSON text, which tells -0.0 from 0.0."""
    return [json.dumps(reply["choices"]) for reply in replies]

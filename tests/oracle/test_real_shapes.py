"""In 16 bits, at the layer shapes of real models, Troupe is about as exact as transformers.

The CPU runs the same code on shrunken layers, which keeps this file working where there is no GPU.
"""

import numpy as np
import pytest
import torch

from tests.oracle import checkpoints, scores


@pytest.mark.parametrize("shape", checkpoints.SHAPES)
def test_error_is_within_one_and_a_half_times_that_of_transformers(
    batch, shaped_model, figure, devices, shape
):
    folder = shaped_model(shape, devices)
    lengths = [2, 33, 130] if devices == "cpu" else [2, 33, 255, 257, 1025, 4096]
    prompts = checkpoints.random_prompts(folder, lengths)
    runs = scores.from_troupe(batch, folder, prompts, 64, "--kv-memory", "1G", devices=devices)

    model = scores.transformers_load(folder, "auto", devices)
    assert model.dtype in (torch.float16, torch.bfloat16)
    peers = scores.from_transformers(model, runs)
    references = scores.from_transformers(model.float(), runs)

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

"""A Qwen whose activations pass 65,504 runs in float16, where transformers gives NaN."""

import numpy as np
import pytest
import torch

from tests.oracle import checkpoints, scores

FLOAT16_MAX = 65504
HEAD = 64
SETTINGS = checkpoints.TINY | {
    "model_type": "qwen2",
    "dtype": "bfloat16",
    "head_dim": HEAD,
    "rope_theta": 1e30,  # so that a head's last pair never turns
}


@torch.no_grad()
def inflate(model):
    """As in the real ones, an MLP swamps the residual stream, and biases swamp the scores."""
    layer = model.model.layers[0]
    layer.mlp.up_proj.weight *= 128
    layer.mlp.down_proj.weight *= 2048
    for projection in (layer.self_attn.q_proj, layer.self_attn.k_proj):
        projection.weight[HEAD - 1 :: HEAD] = 0
        projection.bias[HEAD - 1 :: HEAD] = 300  # each product with a key is about 90,000


@pytest.mark.parametrize(("ranks", "kernels"), [(1, "auto"), (1, "portable"), (2, "auto")])
def test_nothing_overflows(gpu, batch, tmp_path, figure, ranks, kernels):
    folder = checkpoints.write(tmp_path, SETTINGS)
    prompts = checkpoints.random_prompts(folder, [2, 150])
    flags = ("--dtype", "float16", "--kernels", kernels, "--max-batch", 2)

    def errors():
        runs = scores.from_troupe(batch, folder, prompts, 8, *flags, devices=",".join(gpu * ranks))
        truth = scores.from_transformers(scores.transformers_load(folder), runs)
        halved = scores.from_transformers(scores.transformers_load(folder, "float16"), runs)
        return scores.errors(runs, truth), scores.errors(halved, truth)

    _, usual = errors()
    model = scores.transformers_load(folder)
    inflate(model)
    states = model(torch.tensor(prompts[1:]), output_hidden_states=True).hidden_states
    assert states[1].abs().max() > 2 * FLOAT16_MAX
    model.bfloat16().save_pretrained(folder)
    ours, theirs = errors()
    figure(f"mean error {ours.mean():.1e}; transformers' is {usual.mean():.1e} without overflow")
    assert np.isnan(theirs).any() and ours.mean() < 2 * usual.mean()

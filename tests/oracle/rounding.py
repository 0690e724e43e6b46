"""Has a transformers model round to FP8 where Troupe does."""

import torch
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from tests.oracle.quantizers import FP8_MAX, fp8_round

MERGED = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))


def rounded(values, widths=None):
    """With a scale for each row, or for each of its parts."""
    if widths:
        return torch.cat([rounded(part) for part in values.split(widths, -1)], -1)
    scales = values.float().abs().amax(-1, keepdim=True).clamp(min=2.0**-100) / FP8_MAX
    return (fp8_round(values.float(), scales).float() * scales).to(values.dtype)


def fitted(rows, widths=None):
    """Each row, or part of one, tries its largest weight on the eight highest codes."""
    if widths:
        return torch.cat([fitted(part) for part in rows.split(widths, -1)], -1)
    tops = torch.tensor([448, 416, 384, 352, 320, 288, 256, 240]).view(-1, 1, 1)
    scales = rows.float().abs().amax(-1, keepdim=True).clamp(min=2.0**-100) / tops
    values = fp8_round(rows.float(), scales).float()
    scaled = (rows.float() * (1 / scales)).clamp(-FP8_MAX, FP8_MAX)
    misses = ((values * 64).long() - (scaled * 64).long()).square().sum(-1, keepdim=True)
    best = (misses.double() / tops**2).argmin(0, keepdim=True)
    return (values * scales).take_along_dim(best, 0)[0].to(rows.dtype)


def shares(count, ranks):
    return [count * (rank + 1) // ranks - count * rank // ranks for rank in range(ranks)]


def input_widths(config, name, ranks):
    """Each rank rounds the inputs that it holds by themselves."""
    if name.endswith("down_proj"):
        return shares(config.intermediate_size, ranks)
    if name.endswith("o_proj"):
        width = config.head_dim * config.num_attention_heads // config.num_key_value_heads
        return [share * width for share in shares(config.num_key_value_heads, ranks)]
    return None


@torch.no_grad()
def weights_round(model, ranks):
    """As --quantize fp8 does. Gives the names of the modules, which leaves out the experts."""
    for name, stack in model.named_parameters():
        if stack.dim() == 3:
            widths = shares(stack.shape[2], ranks) if name.endswith("down_proj") else None
            for expert in stack:
                expert.copy_(fitted(expert, widths))
    names = {name for name, _ in model.named_modules() if name.endswith("_proj")}
    for name in names:
        weight = model.get_submodule(name).weight
        for rows in weight.split(64):  # whose eight tries stay in the cache
            rows.copy_(fitted(rows, input_widths(model.config, name, ranks)))
    return names


def inputs_round(model, names, ranks):
    """Of the FP8 modules in `names`, but for those that are merged with a wider one."""
    for name in names:
        parent, _, own = name.rpartition(".")
        merged = next((parts for parts in MERGED if own in parts), ())
        if all(f"{parent}.{part}" in names for part in merged):
            widths = input_widths(model.config, name, ranks)
            model.get_submodule(name).register_forward_pre_hook(
                lambda _, inputs, widths=widths: rounded(inputs[0], widths)
            )


def cache_round(model):
    def attend(module, query, key, value, *arguments, **options):
        key, value = rounded(key), rounded(value)
        return sdpa_attention_forward(module, query, key, value, *arguments, **options)

    AttentionInterface.register("fp8_cache", attend)
    model.set_attn_implementation("fp8_cache")

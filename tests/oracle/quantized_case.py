"""Runs a quantized checkpoint in Troupe, and holds it to a reference that rounds as Troupe does."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open

from tests.oracle import checkpoints, quantizers, rounding, scores

FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm", "zero_point": True}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
BLOCKS = quantizers.Fp8((128, 128), "weight_scale_inv")
FP8_BLOCKS = FP8 | {"weight_block_size": [128, 128]}
ALL_BUT_EXPERTS = ("lm_head", "q_proj", "k_proj", "v_proj", "o_proj", *quantizers.ROUTERS)
QUANTIZE = ("--quantize", "fp8")
FP8_CACHE = ("--kv-dtype", "fp8")
SHARING = ("--collective", "host", "--threads", 1)  # for ranks that share a GPU, or a few cores
SMALL = ("--kv-memory", "64M", "--max-batch", 8, *SHARING)

# Few sequences are long, since a code that tips the other way moves all that follow it.
LENGTHS = (140, 37, 5, 4, 3, 2, 2, 2)


@dataclass
class Case:
    folder: Path
    plain: Path
    format: quantizers.Format


def write(shared_folder, name, format):
    parent = shared_folder(f"format {name}", lambda folder: quantizers.write(folder, format))
    return Case(parent / "quantized", parent / "plain", format)


def fp8_modules(model, folder):
    """The model's linear modules that the folder has in FP8. No expert or router is one."""
    with safe_open(folder / "model.safetensors", "pt") as file:
        types = {name: file.get_slice(name).get_dtype() for name in list(file.keys())}
    stored = {name.removesuffix(".weight") for name, it in types.items() if it == "F8_E4M3"}
    return stored & {name for name, _ in model.named_modules() if name.endswith(("_proj", "_head"))}


def reference_load(case, ranks):
    """Gives the float32 model, and the names of its modules that stand for FP8 ones."""
    model = scores.transformers_load(case.plain)
    if QUANTIZE[0] in case.format.flags:
        return model, rounding.weights_round(model, ranks)
    return model, fp8_modules(model, case.folder)


def parameters_round(model, dtype):
    for parameter in model.parameters():  # `to` would round RoPE's frequencies as well
        parameter.data = parameter.data.to(dtype)


def reference_round(model, names, ranks, dtype, rounds_inputs, rounds_cache):
    parameters_round(model, dtype)
    if rounds_inputs:
        rounding.inputs_round(model, names, ranks)
    if rounds_cache:
        rounding.cache_round(model)


def ratios_check(figure, folder, ours, theirs):
    figure(f"mean error {ours.mean():.1e}, {ours.mean() / theirs.mean():.2f} of the reference's")
    if scores.has_experts(folder):
        ratios = scores.ratios_with_experts(ours, theirs)
        figure(", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items()))
        assert all(ratio <= 1.5 for ratio in ratios.values())
    else:
        assert ours.mean() <= 1.5 * theirs.mean() and ours.max() <= 2 * theirs.max()


def compare(batch, figure, case, devices, dtype, ranks, lengths=LENGTHS):
    prompts = checkpoints.random_prompts(case.plain, lengths)
    flags = (*case.format.flags, "--dtype", dtype, *SMALL)
    everywhere = ",".join([devices] * ranks)
    runs = scores.from_troupe(batch, case.folder, prompts, 8, *flags, devices=everywhere)
    model, names = reference_load(case, ranks)
    truth = scores.from_transformers(model, runs)
    ours = scores.errors(runs, truth)
    rounds_cache = FP8_CACHE[0] in flags
    rounds_inputs = dtype != "float32" and not case.format.keeps_inputs
    arithmetic = torch.float32 if devices == "cpu" else getattr(torch, dtype)
    if arithmetic == torch.float32 and not rounds_inputs and not rounds_cache:
        figure(f"largest error {ours.max():.1e}")
        assert ours.max() < scores.FLOAT32_TOLERANCE
        return

    reference_round(model, names, ranks, arithmetic, rounds_inputs, rounds_cache)
    alike = scores.from_transformers(model, runs)
    theirs = scores.errors(alike, truth)
    ratios_check(figure, case.plain, ours, theirs)
    if arithmetic == torch.float32:
        apart = np.median(scores.errors(runs[2:], alike[2:]))
        figure(f"median distance from that reference {apart:.1e}")
        assert apart < scores.FLOAT32_TOLERANCE < np.median(theirs) / 5

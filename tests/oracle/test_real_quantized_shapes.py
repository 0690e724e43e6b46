"""With quantized experts at the layer shapes of real models, Troupe is about as exact as
transformers in 16 bits."""

import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING

from tests.oracle import checkpoints, quantized_case, quantizers, scores, shapes
from tests.oracle.quantized_case import ALL_BUT_EXPERTS, AWQ, BLOCKS, FP8_BLOCKS
from tests.oracle.quantizers import Awq, Format

REAL_SHAPES = {
    "gpt-oss-20b in mxfp4": (
        "gpt-oss-20b",
        Format(quantizers.mxfp4, {"quant_method": "mxfp4"}, left=ALL_BUT_EXPERTS),
    ),
    "qwen3-30b-a3b in fp8": ("qwen3-30b-a3b", Format(BLOCKS, FP8_BLOCKS, left=ALL_BUT_EXPERTS)),
    "qwen3-30b-a3b in awq": (
        "qwen3-30b-a3b",
        Format(Awq(128), AWQ, "float16", left=ALL_BUT_EXPERTS),
    ),
}


def layer_write(shared_folder, folder, name, devices):
    """Quantizes one layer on the device, and gives the float32 model that it stands for."""
    shape, format = REAL_SHAPES[name]
    settings = shapes.settings_of(shape, devices) | {"num_hidden_layers": 1, "vocab_size": 1000}
    plain = shared_folder(
        f"a layer of {shape} on {devices}", lambda it: checkpoints.write(it, settings, devices)
    )
    shutil.copytree(plain, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    device = checkpoints.torch_device(devices)
    torch.manual_seed(0)
    with device:
        tensors = load_file(plain / "model.safetensors", str(device))
        stored, meant = quantizers.tensors_quantize(tensors, replace(format, settings=settings))
    quantizers.tensors_save(folder, stored)
    quantizers.settings_save(folder, format)
    config = AutoConfig.from_pretrained(plain)
    return (
        MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        .from_pretrained(
            None,
            config=config,
            state_dict=meant,
            dtype=torch.float32,
            experts_implementation="eager",
        )
        .to(device)
    )


@pytest.mark.parametrize("name", REAL_SHAPES)
def test_a_real_layer_is_as_near_as_transformers_in_16_bits(
    batch, shared_folder, tmp_path, figure, devices, name
):
    """The CPU runs a shrunken layer in float32, which keeps this test working without a GPU."""
    folder = tmp_path / "model"
    model = layer_write(shared_folder, folder, name, devices)
    dtype = REAL_SHAPES[name][1].dtype
    lengths = [2, 130] if devices == "cpu" else [2, 3, 33, 130, 257, 2000]
    prompts = checkpoints.random_prompts(folder, lengths)
    flags = (
        "--dtype",
        "float32" if devices == "cpu" else dtype,
        "--kv-memory",
        "256M",
        "--max-batch",
        8,
    )
    runs = scores.from_troupe(batch, folder, prompts, lengths[-1] // 8, *flags, devices=devices)
    truth = scores.from_transformers(model, runs)
    quantized_case.parameters_round(model, getattr(torch, dtype))
    peers = scores.from_transformers(model, runs)
    for part in "prompt_logprobs", "output_logprobs":
        ours, theirs = (scores.errors(side, truth, part) for side in (runs, peers))
        quantized_case.ratios_check(figure, folder, ours, theirs)
        assert devices != "cpu" or ours.max() < scores.FLOAT32_TOLERANCE

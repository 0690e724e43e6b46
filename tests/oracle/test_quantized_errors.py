"""A quantized checkpoint that is damaged, or at odds with its settings, gets one clear error."""

import functools
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.oracle import checkpoints, quantizers, scores
from tests.oracle.quantizers import Awq, Format, Fp8, Gptq, Int4

UP = "model.layers.1.mlp.up_proj"
SMALL = checkpoints.TINY | {"head_dim": 16, "vocab_size": 336}
INT4 = Int4(32, is_reordered=True)
FORMATS = {
    "fp8": (Fp8((32, 32)), {"quant_method": "fp8", "weight_block_size": [32, 32]}),
    "awq": (Awq(32), {"quant_method": "awq", "group_size": 32}),
    "gptq": (
        Gptq(32, is_reordered=True),
        {"quant_method": "gptq", "group_size": 32, "desc_act": True},
    ),
    "int4": (INT4, quantizers.packed_integers(INT4).config),
}


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    @functools.cache
    def write(name):
        format = Format(*FORMATS[name], settings=SMALL)
        return quantizers.write(tmp_path_factory.mktemp(name), format)[0]

    return write


@pytest.fixture
def folder(intact, tmp_path, name):
    return shutil.copytree(intact(name), tmp_path / "model")


def tensors_edit(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    tensors = {name: it.contiguous() for name, it in tensors.items() if it is not None}
    save_file(tensors, folder / "model.safetensors")


def tensor_change(folder, name, change):
    tensors_edit(folder, lambda tensors: tensors.update({name: change(tensors[name])}))


def with_last(value):
    def change(tensor):
        tensor.view(-1)[-1] = value
        return tensor

    return change


@pytest.mark.parametrize(
    ("name", "role", "change", "words"),
    [
        ("fp8", "weight_scale", lambda _: None, "weight_scale, which config.json implies"),
        ("fp8", "weight_scale", lambda it: it.T, r"weight_scale .*\[3, 5\].*\[5, 3\]"),
        ("fp8", "weight_scale", lambda it: it.byte(), "weight_scale is stored as U8"),
        ("fp8", "weight", lambda it: it.to(torch.float8_e5m2), "weight is stored as F8_E5M2"),
        ("fp8", "weight", lambda it: it.bfloat16(), "weight is stored as BF16.*F8_E4M3"),
        ("awq", "qzeros", lambda _: None, "qzeros, which config.json implies"),
        ("awq", "qweight", lambda it: it[:-1], r"qweight .*\[95, 17\].*\[96, 17\]"),
        ("awq", "qweight", lambda it: it.view(torch.int16), "qweight is stored as I16.*I32"),
        ("gptq", "scales", lambda it: it[:-1], r"scales .*\[2, 136\].*\[3, 136\]"),
        ("gptq", "g_idx", lambda _: None, "g_idx, which config.json implies"),
        ("gptq", "g_idx", lambda it: it[1:], r"g_idx .*\[95\].*\[96\]"),
        ("gptq", "g_idx", with_last(3), "g_idx puts column 95 in group 3, but there are 3"),
        ("gptq", "g_idx", with_last(-1), "g_idx puts column 95 in group -1"),
        ("int4", "weight_zero_point", lambda _: None, "weight_zero_point, which config.json"),
        ("int4", "weight_g_idx", lambda _: None, "weight_g_idx, which config.json implies"),
        ("int4", "weight_packed", lambda it: it.byte(), "weight_packed is stored as U8.*I32"),
    ],
)
def test_a_wrong_or_missing_tensor_is_named(folder, refusal, role, change, words):
    tensor_change(folder, f"{UP}.{role}", change)
    assert re.search(f"{UP}.{words}", refusal())


@pytest.mark.parametrize(
    ("name", "config", "words"),
    [
        ("fp8", None, "weight_scale, but no quantization_config"),
        ("fp8", {"quant_method": "fp8"}, "weight_scale has the shape"),
        ("awq", None, "qweight, but no quantization_config"),
        ("awq", {"quant_method": "fp8"}, "qweight, but no quantization_config"),
        ("awq", {"quant_method": "gptq", "group_size": 32}, "qweight has the shape"),
        ("gptq", {"quant_method": "awq", "group_size": 32}, "qweight has the shape"),
        ("gptq", {"quant_method": "gptq", "group_size": 64}, "qzeros has the shape"),
        ("int4", None, "weight_packed, but no quantization_config"),
        ("int4", {"quant_method": "awq"}, "weight_packed, but no quantization_config"),
    ],
)
def test_settings_from_another_release_are_not_believed(folder, refusal, config, words):
    checkpoints.config_edit(folder, {"quantization_config": config})
    assert words in refusal()


@pytest.mark.parametrize("name", ["fp8"])
def test_a_quantized_embedding_is_refused(folder, refusal):
    def quantize(tensors):
        packed, _ = Fp8((1, None))(tensors["model.embed_tokens.weight"].float())
        tensors |= {f"model.embed_tokens.{role}": it for role, it in packed.items()}

    tensors_edit(folder, quantize)
    assert "the embedding, model.embed_tokens, is quantized" in refusal()


@pytest.mark.parametrize("name", ["awq"])
def test_rows_that_fill_no_whole_word_are_refused(folder, refusal):
    def cut(tensors):
        for role in "qweight", "qzeros", "scales":
            tensors[f"lm_head.{role}"] = tensors[f"{UP}.{role}"].clone()
        tensors["model.embed_tokens.weight"] = tensors["model.embed_tokens.weight"][:335]

    tensors_edit(folder, cut)
    checkpoints.config_edit(folder, {"vocab_size": 335})
    assert "lm_head is 335 by 96, which does not pack" in refusal()


@pytest.mark.parametrize(
    ("name", "role"), [("fp8", "weight"), ("fp8", "weight_scale"), ("awq", "scales")]
)
def test_a_nan_in_a_code_or_scale_fails_the_request(batch, folder, devices, role):
    tensor_change(folder, f"{UP}.{role}", with_last(torch.nan))
    flags = ("--kv-memory", "16M", "--max-batch", 1, "--dtype", "bfloat16", "--kv-dtype", "fp8")
    [reply] = batch(folder, [scores.request([1, 2, 3], 2)], *flags, devices=devices, status=1)
    assert "NaN" in reply["error"]["message"]

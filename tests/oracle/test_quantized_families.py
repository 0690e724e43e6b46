"""Quantized experts and fused matrices, stored as each family publishes them, give the logprobs of
transformers on the weights that they stand for."""

import json

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, Mxfp4Config

from tests.oracle import checkpoints, quantized_case, quantizers, scores
from tests.oracle.quantized_case import (
    ALL_BUT_EXPERTS,
    AWQ,
    BLOCKS,
    FP8,
    FP8_BLOCKS,
    GPTQ,
    QUANTIZE,
    SMALL,
)
from tests.oracle.quantizers import Awq, Format, Fp8, Gptq, Int4, packed_integers

NARROW = {"hidden_size": 256, "num_attention_heads": 6, "head_dim": 32, "intermediate_size": 192}
EXPERTS = NARROW | {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN = NARROW | {
    "model_type": "qwen3_moe",
    "num_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 160,
}
GLM = NARROW | {
    "model_type": "glm4_moe",
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 192,
}
GEMMA = NARROW | {
    "model_type": "gemma4_text",
    "global_head_dim": 32,
    "hidden_size_per_layer_input": 0,
    "layer_types": ["sliding_attention", "full_attention"],
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 192,
}
GRANITE = EXPERTS | {"model_type": "granitemoe", "attention_multiplier": 0.15}
PHI = {"model_type": "phi3", "hidden_size": 192, "head_dim": 32, "intermediate_size": 160}
PHI |= {"pad_token_id": None, "eos_token_id": 2}

REORDERED = GPTQ | {"group_size": 32, "sym": False, "desc_act": True}

EXPERT_FORMATS = {
    "gpt-oss in mxfp4": Format(
        quantizers.mxfp4,
        {"quant_method": "mxfp4"},
        settings=EXPERTS | {"model_type": "gpt_oss", "hidden_size": 160, "intermediate_size": 160},
        left=ALL_BUT_EXPERTS,
    ),
    "qwen3-moe in fp8 blocks": Format(BLOCKS, FP8_BLOCKS, settings=QWEN),
    "gemma 4 in stacked fp8 blocks that span gate and up": Format(
        BLOCKS, FP8_BLOCKS, settings=GEMMA
    ),
    "mixtral in awq": Format(
        Awq(64), AWQ | {"group_size": 64}, "float16", EXPERTS | {"model_type": "mixtral"}
    ),
    "qwen3-moe in reordered gptq, routers too": Format(
        Gptq(32, is_reordered=True), REORDERED, "float16", QWEN, left=("lm_head",)
    ),
    "glm in int4": packed_integers(Int4(32, is_symmetric=True), settings=GLM),
    "granite in stacked int4 with zeros": packed_integers(Int4(64), settings=GRANITE),
    "qwen3-moe with quantize": Format(
        flags=QUANTIZE, settings=QWEN | {"moe_intermediate_size": 192}
    ),
}
FORMATS = EXPERT_FORMATS | {
    "granite in fp8, with a scale for its gates and one for its ups": Format(
        Fp8((192, None), "weight_scale_inv"),
        FP8 | {"weight_block_size": None},
        settings=GRANITE | {"hidden_size": 192},
    ),
    "phi in fp8 blocks that span parts": Format(BLOCKS, FP8_BLOCKS, settings=PHI),
    "phi in awq": Format(Awq(32), AWQ | {"group_size": 32}, "float16", PHI),
    "phi in reordered gptq": Format(Gptq(32, is_reordered=True), REORDERED, "float16", PHI),
    "phi in int4": packed_integers(Int4(32), settings=PHI),
}


@pytest.fixture(scope="module")
def written(shared_folder):
    return lambda name: quantized_case.write(shared_folder, name, FORMATS[name])


@pytest.fixture
def compare(batch, written, figure):
    return lambda name, *how: quantized_case.compare(batch, figure, written(name), *how)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("name", FORMATS)
def test_the_cpu_matches_the_dequantized_weights(compare, name, ranks):
    compare(name, "cpu", "float32", ranks)


@pytest.mark.parametrize("name", ["qwen3-moe in fp8 blocks", "qwen3-moe with quantize"])
def test_the_inputs_of_fp8_experts_are_not_rounded(compare, name):
    """The reference rounds only those of attention's matrices."""
    compare(name, "cpu", "float16", 1)


@pytest.mark.parametrize("name", FORMATS)
def test_a_gpu_in_float32_matches_the_dequantized_weights(gpu, compare, name):
    compare(name, gpu, "float32", 1)


@pytest.mark.parametrize(
    ("name", "ranks"), [*((name, 1) for name in FORMATS), *((name, 3) for name in EXPERT_FORMATS)]
)
def test_a_gpu_in_16_bits_is_as_near_as_a_reference_that_rounds_alike(gpu, compare, name, ranks):
    compare(name, gpu, FORMATS[name].dtype, ranks, [300, 300, 200, 140, 37, 5, 2, 2])


def test_ministral_3_in_fp8_as_it_is_published(batch, figure, tmp_path):
    """The text model lies in a multimodal one, with static scales for its inputs."""
    format = Format(
        Fp8((None, None), "weight_scale_inv", (), torch.bfloat16),
        FP8 | {"activation_scheme": "static", "weight_block_size": None, "dequantize": False},
        settings=NARROW | {"model_type": "ministral3"},
    )
    folder, plain = quantizers.write(tmp_path, format)
    tensors = {
        "language_model." + name.replace("input_scale", "activation_scale"): tensor
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    quantizers.tensors_save(folder, tensors | {"vision_tower.ln_pre.weight": torch.ones(8)})
    config = {
        "architectures": ["Mistral3ForConditionalGeneration"],
        "model_type": "mistral3",
        "tie_word_embeddings": False,
        "text_config": checkpoints.config_read(plain),
        "quantization_config": format.config,
    }
    (folder / "config.json").write_text(json.dumps(config))
    case = quantized_case.Case(folder, plain, format)
    quantized_case.compare(batch, figure, case, "cpu", "float32", 1)


def test_transformers_reads_the_same_mxfp4_folder(written):
    case = written("gpt-oss in mxfp4")
    theirs = AutoModelForCausalLM.from_pretrained(
        case.folder, quantization_config=Mxfp4Config(dequantize=True)
    ).state_dict()
    for name, tensor in load_file(case.plain / "model.safetensors").items():
        assert torch.equal(theirs[name].float(), tensor), name


def test_stacked_fp8_has_the_tensors_that_transformers_loads(written):
    """Its arithmetic needs Triton kernels."""
    from transformers.integrations.finegrained_fp8 import FP8Experts

    case = written("gemma 4 in stacked fp8 blocks that span gate and up")
    ours = load_file(case.folder / "model.safetensors")
    theirs = FP8Experts(AutoConfig.from_pretrained(case.plain), (128, 128)).state_dict()
    assert len(theirs) == 4
    for name, tensor in theirs.items():
        stored = ours[f"model.layers.0.experts.{name}"]
        assert (stored.dtype, stored.shape) == (tensor.dtype, tensor.shape), name


def test_a_rank_in_its_own_process_has_each_expert_s_order(batch, written):
    folder = written("qwen3-moe in reordered gptq, routers too").folder
    prompts = checkpoints.random_prompts(folder, [9])
    isolated, threaded = (
        scores.from_troupe(batch, folder, prompts, 4, *SMALL, *flags, devices="cpu,cpu")
        for flags in (["--isolate"], [])
    )
    assert isolated == threaded

"""Gemma 2, 3 and 4."""

import torch

from tests.oracle.cases.case import Case, filled, with_attribute
from tests.oracle.checkpoints import ABSENT

GEMMA2 = {
    "model_type": "gemma2",
    "head_dim": 256,
    "query_pre_attn_scalar": 144,
    "sliding_window": 20,
    "attn_logit_softcapping": 4.0,
    "final_logit_softcapping": 3.0,
}
GEMMA3 = {
    "model_type": "gemma3_text",
    "num_hidden_layers": 3,
    "head_dim": 256,
    "query_pre_attn_scalar": 64,
    "sliding_window": 20,
    "sliding_window_pattern": 2,
}
GEMMA4 = {
    "model_type": "gemma4_text",
    "head_dim": 256,
    "sliding_window": 20,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 3.0,
}
GEMMA4_EXPERTS = GEMMA4 | {
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "enable_moe_block": True,
    "num_experts": 10,
    "top_k_experts": 3,
    "moe_intermediate_size": 96,
}
LAYER_NORMS = [
    f"{name}_layernorm.weight"
    for name in ("input", "post_attention", "pre_feedforward", "post_feedforward")
]
HEAD_NORMS = ["q_norm.weight", "k_norm.weight"]
SILU = {"hidden_activation": "silu"}
UNSCALED_EMBEDDING = with_attribute("embed_scale", torch.tensor(1.0))


def ropes(sliding_theta=1e4, **full):
    return {
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": sliding_theta},
            "full_attention": {
                "rope_type": "proportional",
                "rope_theta": 1e6,
                "partial_rotary_factor": 0.25,
            }
            | full,
        }
    }


CASES = {
    "gemma2": Case(
        GEMMA2,
        edit={"layer_types": ABSENT},
        misreadings=[
            {"attn_logit_softcapping": None},
            {"final_logit_softcapping": None},
            {"query_pre_attn_scalar": 256},
            {"sliding_window": 21},
            SILU,
            UNSCALED_EMBEDDING,
            *filled(0, *LAYER_NORMS),
        ],
        ranks=3,
    ),
    "gemma3 as published": Case(
        GEMMA3,
        edit={
            "layer_types": ABSENT,
            "sliding_window_pattern": 2,
            "rope_parameters": ABSENT,
            "rope_theta": 50000.0,
            "rope_local_base_freq": 300.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
        misreadings=[
            {"rope_scaling": None},
            {"rope_theta": 300.0},
            {"rope_local_base_freq": 50000.0},
            {"sliding_window_pattern": 3},
            {"query_pre_attn_scalar": 256},
            *filled(0, *HEAD_NORMS),
        ],
        ranks=2,
    ),
    "gemma3 with biases and a cap, bfloat16": Case(
        GEMMA3
        | {"attention_bias": True, "final_logit_softcapping": 3.0, "dtype": "bfloat16"}
        | {"head_dim": 128, "layer_types": ["full_attention"] + ["sliding_attention"] * 2},
        misreadings=[{"final_logit_softcapping": None}, {"attention_bias": False}],
    ),
    "gemma4 dense": Case(
        GEMMA4 | {"num_hidden_layers": 3, "attention_bias": True} | ropes(300.0, factor=2.0),
        misreadings=[
            ropes(300.0),
            ropes(factor=2.0),
            {"final_logit_softcapping": None},
            {"attention_k_eq_v": True},
            {"sliding_window": 21},
            SILU,
            UNSCALED_EMBEDDING,
            with_attribute("v_norm", torch.nn.Identity()),
            with_attribute("scaling", 1 / 16),
            *filled(1, "layer_scalar", *LAYER_NORMS),
        ],
        ranks=2,
    ),
    "gemma4 with experts, as published": Case(
        GEMMA4_EXPERTS,
        edit={"per_layer_config": ABSENT, "num_global_key_value_heads": 1}
        | {"layer_types": ABSENT, "rope_parameters": ABSENT},
        misreadings=[
            ropes(partial_rotary_factor=0.125),
            {"top_k_experts": 2},
            with_attribute("scalar_root_size", 1.0),
            *filled(96**0.5, "router.scale"),
            *filled(0.35, *HEAD_NORMS),
            *filled(1, "per_expert_scale", "pre_feedforward_layernorm_2.weight"),
            *filled(
                1, "post_feedforward_layernorm_1.weight", "post_feedforward_layernorm_2.weight"
            ),
        ],
        ranks=3,
    ),
}

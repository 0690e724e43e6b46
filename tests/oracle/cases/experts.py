"""The families whose layers have experts in place of an MLP."""

from tests.oracle.cases.case import Case, filled, with_attribute
from tests.oracle.cases.llama import GRANITE, PLAIN_ROPE, YARN
from tests.oracle.checkpoints import ABSENT

QWEN3_MOE = {
    "model_type": "qwen3_moe",
    "head_dim": 128,
    "num_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 96,
    "norm_topk_prob": True,
}
MIXTRAL = {"model_type": "mixtral", "num_local_experts": 5, "sliding_window": 33}
GRANITE_MOE = GRANITE | {
    "model_type": "granitemoe",
    "num_local_experts": 7,
    "num_experts_per_tok": 3,
    "intermediate_size": 40,
    "attention_bias": True,
    "tie_word_embeddings": True,
}
GLM = {
    "model_type": "glm4_moe",
    "num_hidden_layers": 3,
    "head_dim": 128,
    "attention_bias": True,
    "use_qk_norm": True,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "n_shared_experts": 2,
    "moe_intermediate_size": 40,
    "routed_scaling_factor": 2.5,
}
GPT_OSS = {
    "model_type": "gpt_oss",
    "head_dim": 64,
    "num_local_experts": 9,
    "intermediate_size": 160,
    "sliding_window": 20,
    "max_position_embeddings": 131072,
}
HEAD_NORMS = filled(1, "q_norm.weight", "k_norm.weight")


def gate_and_up_in_halves(model):
    for layer in model.model.layers:
        experts = layer.mlp.experts
        for tensor in (experts.gate_up_proj, experts.gate_up_proj_bias):
            tensor.data = tensor.unflatten(-1, (2, -1)).transpose(-1, -2).flatten(-2)


CASES = {
    "qwen3_moe": Case(
        QWEN3_MOE,
        edit={"num_experts": 12, "num_local_experts": ABSENT},
        misreadings=[{"norm_topk_prob": False}, {"num_experts_per_tok": 4}, *HEAD_NORMS],
        ranks=2,
    ),
    "qwen3_moe with dense layers and a window, not normalized": Case(
        QWEN3_MOE
        | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]}
        | {"norm_topk_prob": False, "use_sliding_window": True, "sliding_window": 33}
        | {"max_window_layers": 2, "head_dim": 16},
        misreadings=[{"norm_topk_prob": True}, {"sliding_window": 34}],
        ranks=4,
    ),
    "mixtral": Case(
        MIXTRAL,
        edit={"rope_parameters": ABSENT},
        misreadings=[{"num_experts_per_tok": 3}, {"sliding_window": 34}, PLAIN_ROPE],
        ranks=3,
    ),
    "granitemoe": Case(
        GRANITE_MOE,
        misreadings=[
            {"num_experts_per_tok": 2},
            *({name: 1.0} for name in GRANITE if name != "model_type"),
        ],
        ranks=3,
    ),
    "glm4_moe": Case(
        GLM,
        edit={"rope_parameters": ABSENT, "partial_rotary_factor": ABSENT},
        misreadings=[
            {"topk_group": 4},
            {"n_group": 3},
            {"norm_topk_prob": False},
            {"routed_scaling_factor": 1.0},
            {"partial_rotary_factor": 1.0},
            *HEAD_NORMS,
            *filled(0, "e_score_correction_bias", "shared_experts.down_proj.weight", "k_proj.bias"),
        ],
        ranks=3,
    ),
    "glm4_moe with yarn on half a head, in one group, not normalized": Case(
        GLM
        | {"n_group": 1, "topk_group": 1, "norm_topk_prob": False, "use_qk_norm": False}
        | {"num_hidden_layers": 2, "first_k_dense_replace": 0, "rope_parameters": YARN},
        misreadings=[
            {"norm_topk_prob": True},
            {"rope_parameters": YARN | {"attention_factor": 1.0}},
        ],
    ),
    "gpt_oss": Case(
        GPT_OSS,
        edit={"layer_types": ABSENT, "rope_parameters": ABSENT, "swiglu_limit": 7.0},
        misreadings=[
            {"num_experts_per_tok": 3},
            {"sliding_window": 21},
            {"layer_types": ["full_attention", "sliding_attention"]},
            with_attribute("limit", 8.0),
            with_attribute("alpha", 1.0),
            with_attribute("attention_scaling", 1.0),
            gate_and_up_in_halves,
            *filled(-100, "sinks"),
            *filled(3, "sinks"),
            *filled(0, "router.bias", "gate_up_proj_bias", "down_proj_bias", "o_proj.bias"),
        ],
        ranks=4,
    ),
}

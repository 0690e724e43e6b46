"""Phi-3 and Ministral 3, which differ from Mistral in how they reach a long context."""

from tests.oracle.cases.case import Case
from tests.oracle.cases.llama import YARN
from tests.oracle.checkpoints import ABSENT


def longrope(pairs, **others):
    return {
        "rope_type": "longrope",
        "rope_theta": 10000.0,
        "short_factor": [1 + pair / pairs for pair in range(pairs)],
        "long_factor": [1.5 + pair for pair in range(pairs)],
    } | others


def phi3(original_context, rope):
    return PHI3 | {
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": original_context,
        "rope_parameters": rope,
    }


PHI3 = {"model_type": "phi3", "pad_token_id": None, "eos_token_id": None}
PARTIAL = longrope(6, partial_rotary_factor=0.75)
MINISTRAL_ROPE = YARN | {"rope_theta": 1e6, "mscale": 1.0, "mscale_all_dim": 1.0}
MINISTRAL_ROPE |= {"llama_4_scaling_beta": 0.3}
MINISTRAL3 = {"model_type": "ministral3", "rope_parameters": MINISTRAL_ROPE}

CASES = {
    "phi3 with a window": Case(
        PHI3 | {"head_dim": 96, "sliding_window": 33}, misreadings=[{"sliding_window": 34}], ranks=4
    ),
    "phi3 within the original context, as published": Case(
        phi3(400, longrope(8)),
        edit={
            "rope_parameters": ABSENT,
            "rope_scaling": {"type": "longrope"}
            | {name: longrope(8)[name] for name in ("short_factor", "long_factor")},
        },
        misreadings=[
            {"rope_scaling": longrope(8, short_factor=[1.0] * 8)},
            {"rope_scaling": longrope(8, attention_factor=1.0)},
        ],
    ),
    # Every sequence is longer than 16, so transformers takes the long factors too.
    "phi3 with long factors on part of a head": Case(
        phi3(16, PARTIAL),
        misreadings=[
            {"rope_parameters": PARTIAL | {"long_factor": PARTIAL["short_factor"]}},
            {"rope_parameters": PARTIAL | {"attention_factor": 1.0}},
        ],
        flags=("--max-context", 512),
        ranks=2,
    ),
    "ministral3": Case(
        MINISTRAL3,
        misreadings=[{"rope_parameters": MINISTRAL_ROPE | {"llama_4_scaling_beta": 0.0}}],
        ranks=3,
    ),
}

"""Settings with two layers of a real model."""

import json

from tests.conftest import ROOT
from tests.oracle.checkpoints import ABSENT, merged


def benchmarked(name):
    return json.loads((ROOT / "bench/shapes" / name / "config.json").read_text())


def sized(model_type, hidden, heads, kv_heads, head_size, mlp, **others):
    return (
        {
            "model_type": model_type,
            "dtype": "bfloat16",
            "hidden_size": hidden,
            "num_attention_heads": heads,
            "num_key_value_heads": kv_heads,
            "head_dim": head_size,
            "intermediate_size": mlp,
        }
        | FEW_TOKENS
        | others
    )


FEW_TOKENS = {"vocab_size": 32001}
SHALLOW = {"num_hidden_layers": 2, "max_position_embeddings": 16384}
SHAPES = {
    "llama-2-13b": benchmarked("llama-2-13b"),
    "qwen2-7b": benchmarked("qwen2-7b"),
    # The layers of Llama-3.2-1B.
    "head-size-64": benchmarked("llama-3.1-8b")
    | FEW_TOKENS
    | {"hidden_size": 2048, "intermediate_size": 8192, "tie_word_embeddings": True},
    "qwen3-30b-a3b": benchmarked("qwen3-30b-a3b") | FEW_TOKENS,
    "gpt-oss-20b": benchmarked("gpt-oss-20b") | FEW_TOKENS | {"quantization_config": ABSENT},
    "gemma-4-26b-a4b": benchmarked("gemma-4-26b-a4b") | FEW_TOKENS,
    "mixtral-8x7b": sized("mixtral", 4096, 32, 8, 128, 14336),
    "granite-1b-a400m": sized(
        "granitemoe",
        1024,
        16,
        8,
        64,
        512,
        num_local_experts=32,
        num_experts_per_tok=8,
        attention_multiplier=0.1,
        residual_multiplier=0.22,
    ),
    "glm-4.5-air": sized(
        "glm4_moe",
        4096,
        96,
        8,
        128,
        10944,
        n_routed_experts=128,
        moe_intermediate_size=1408,
        attention_bias=True,
    ),
    "gemma-2-9b": sized("gemma2", 3584, 16, 8, 256, 14336, sliding_window=1024),
    "gemma-3-1b": sized(
        "gemma3_text",
        1152,
        4,
        1,
        256,
        6912,
        sliding_window=512,
        sliding_window_pattern=2,
        vocab_size=262144,
    ),
    "phi-3-mini": sized("phi3", 3072, 32, 32, 96, 8192, sliding_window=2047, pad_token_id=None),
    "ministral-3-8b": sized(
        "ministral3",
        4096,
        32,
        8,
        128,
        14336,
        rope_parameters={
            "rope_type": "yarn",
            "rope_theta": 1e6,
            "factor": 16.0,
            "original_max_position_embeddings": 1024,
            "llama_4_scaling_beta": 0.1,
        },
    ),
}


def shrink(settings):
    """The same head sizes and grouping, at a size that suits a CPU."""
    heads = settings["num_attention_heads"]
    group = heads // settings["num_key_value_heads"]
    kv_heads = 2 if group == 1 else 1
    head_size = 64 if "head_dim" in settings else settings["hidden_size"] // heads
    limits = {
        "intermediate_size": 256,
        "moe_intermediate_size": 64,
        "num_experts": 24,
        "n_routed_experts": 24,
        "num_local_experts": 8,
        "num_experts_per_tok": 4,
        "num_global_key_value_heads": 1,
        "sliding_window": 40,
    }
    return (
        settings
        | {name: min(settings[name], limit) for name, limit in limits.items() if settings.get(name)}
        | {
            "num_attention_heads": kv_heads * group,
            "num_key_value_heads": kv_heads,
            "hidden_size": kv_heads * group * head_size,
            "vocab_size": 1000 + settings["vocab_size"] % 8,
        }
    )


def settings_of(name, devices):
    settings = merged(SHAPES[name], SHALLOW)
    return shrink(settings) if devices == "cpu" else settings

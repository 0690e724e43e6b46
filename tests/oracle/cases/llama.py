"""Llama and the dense families that are near it, with each form of RoPE and of storage."""

from tests.oracle.cases.case import Case

LINEAR = {"rope_type": "linear", "factor": 3.0}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
QWEN3 = {"model_type": "qwen3", "head_dim": 64}
SMOLLM3 = {
    "model_type": "smollm3",
    "num_hidden_layers": 4,
    "head_dim": 64,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
GRANITE = {
    "model_type": "granite",
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.15,
    "residual_multiplier": 0.4,
    "logits_scaling": 0.6,
}
WINDOW = {"use_sliding_window": True, "sliding_window": 70}
NO_WINDOW = {"use_sliding_window": False, "sliding_window": None, "layer_types": None}
PLAIN_ROPE = {"rope_parameters": None, "rope_scaling": None, "rope_theta": 10000.0}

CASES = {
    "llama gqa": Case(),
    "llama mha": Case({"num_key_value_heads": 6}, edit={"num_key_value_heads": None}),
    "llama one kv head": Case({"num_key_value_heads": 1}),
    "llama head_dim": Case({"head_dim": 40}),
    "llama tied": Case({"tie_word_embeddings": True}),
    "llama said to be tied": Case(edit={"tie_word_embeddings": True}),
    "llama attention_bias": Case({"attention_bias": True}, misreadings=[{"attention_bias": False}]),
    "llama mlp_bias": Case({"mlp_bias": True}, misreadings=[{"mlp_bias": False}]),
    "llama epsilon": Case({"rms_norm_eps": 0.01}, misreadings=[{"rms_norm_eps": 1e-6}]),
    "llama sharded": Case(shard_size="100KB"),
    "llama float16": Case({"dtype": "float16"}),
    "llama bfloat16": Case({"dtype": "bfloat16"}, edit={"dtype": "float16"}),
    "rope theta": Case({"rope_theta": 500.0}, misreadings=[PLAIN_ROPE]),
    "rope linear": Case({"rope_parameters": LINEAR}, misreadings=[PLAIN_ROPE]),
    "rope llama3": Case({"rope_parameters": LLAMA3}, misreadings=[PLAIN_ROPE]),
    "old rope theta": Case(edit=PLAIN_ROPE | {"rope_theta": 500.0}, misreadings=[PLAIN_ROPE]),
    "old rope linear": Case(
        edit=PLAIN_ROPE | {"rope_scaling": {"type": "linear", "factor": 3.0}},
        misreadings=[PLAIN_ROPE],
    ),
    "old rope llama3": Case(edit=PLAIN_ROPE | {"rope_scaling": LLAMA3}, misreadings=[PLAIN_ROPE]),
    "rope yarn": Case(
        {"rope_parameters": YARN},
        misreadings=[{"rope_parameters": YARN | {"attention_factor": 1.0}}],
    ),
    "old rope yarn": Case(
        {"model_type": "qwen2"},
        edit=PLAIN_ROPE | {"rope_scaling": {"type": "yarn", "factor": 4.0}},
        misreadings=[PLAIN_ROPE],
    ),
    "rope yarn with every setting": Case(
        {
            "head_dim": 64,
            "rope_parameters": YARN
            | {
                "beta_fast": 4,
                "beta_slow": 0.5,
                "mscale": 2,
                "mscale_all_dim": 1,
                "truncate": False,
            },
        },
        misreadings=[{"rope_parameters": YARN}],
    ),
    "rope yarn with its own gain": Case(
        {"rope_parameters": YARN | {"attention_factor": 0.8}},
        misreadings=[{"rope_parameters": YARN}],
    ),
    "rope dynamic": Case({"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}),
    "mistral": Case({"model_type": "mistral", "sliding_window": None, "head_dim": 32}),
    "mistral window as long as the context": Case(
        {"model_type": "mistral", "sliding_window": 512}, misreadings=[{"sliding_window": 64}]
    ),
    "mistral window": Case(
        {"model_type": "mistral", "sliding_window": 33, "head_dim": 128},
        misreadings=[{"sliding_window": 34}],
    ),
    "mistral window in some layers": Case(
        {"model_type": "mistral", "sliding_window": 33, "head_dim": 16},
        edit={"layer_types": ["sliding_attention", "full_attention"]},
        misreadings=[{"layer_types": ["sliding_attention"] * 2}],
    ),
    "mistral has no biases, whatever it says": Case(
        {"model_type": "mistral"}, edit={"attention_bias": True, "mlp_bias": True}
    ),
    "qwen2 gqa": Case(
        {"model_type": "qwen2"},
        misreadings=[{"model_type": "llama", "architectures": ["LlamaForCausalLM"]}],
    ),
    "qwen2 mha float16": Case(
        {"model_type": "qwen2", "num_key_value_heads": 6, "dtype": "float16"}
    ),
    "qwen2 tied sharded bfloat16": Case(
        {"model_type": "qwen2", "tie_word_embeddings": True, "dtype": "bfloat16"}, shard_size="50KB"
    ),
    "qwen2 window switched off": Case(
        {"model_type": "qwen2"},
        edit={"layer_types": None, "sliding_window": 8, "max_window_layers": 0},
    ),
    "qwen2 window in upper layers": Case(
        {"model_type": "qwen2", "max_window_layers": 1} | WINDOW,
        edit={"layer_types": None},
        misreadings=[{"max_window_layers": 0}],
    ),
    "qwen3": Case(QWEN3),
    "qwen3 default head_dim, tied, bfloat16": Case(
        {"model_type": "qwen3", "tie_word_embeddings": True, "dtype": "bfloat16"}
    ),
    "qwen3 attention_bias": Case(
        QWEN3 | {"attention_bias": True, "head_dim": 24}, misreadings=[{"attention_bias": False}]
    ),
    "qwen3 yarn and a window by layer_types": Case(
        QWEN3
        | WINDOW
        | {"layer_types": ["sliding_attention", "full_attention"], "rope_parameters": YARN},
        misreadings=[NO_WINDOW],
    ),
    "smollm3": Case(SMOLLM3, misreadings=[{"no_rope_layers": [1, 1, 1, 1]}]),
    "smollm3 with its defaults": Case(
        SMOLLM3 | {"no_rope_layer_interval": 2},
        edit={"no_rope_layers": None, "layer_types": None, "rope_parameters": None},
        misreadings=[{"rope_theta": 10000.0}],
    ),
    "smollm3 yarn, biases and a window where there is no rope": Case(
        SMOLLM3
        | WINDOW
        | {"no_rope_layers": [0, 1, 0, 1], "rope_parameters": YARN}
        | {"attention_bias": True, "mlp_bias": True},
        edit={"layer_types": None},
        misreadings=[NO_WINDOW],
    ),
    **{
        f"granite {name}": Case(GRANITE, misreadings=[{name: 1.0}])
        for name in GRANITE
        if name != "model_type"
    },
    "granite tied, biases, bfloat16": Case(
        GRANITE
        | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}
        | {"dtype": "bfloat16", "hidden_size": 384}
    ),
}

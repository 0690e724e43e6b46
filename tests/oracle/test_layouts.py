"""A model is the same whether its experts are stacked or apart, and inside a multimodal release."""

import pytest
from safetensors import safe_open

from tests.oracle import checkpoints, scores
from tests.oracle.cases import experts, gemma, long_context

VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2, "patch_size": 4, "image_size": 16}
GEMMA4_VISION = VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4}


def release(model_type, text, vision=VISION, **others):
    text_config = checkpoints.TINY | text
    return {"model_type": model_type, "text_config": text_config, "vision_config": vision} | others


# Each has its settings, and a tensor that only transformers' own layout has.
MODELS = {
    "qwen3_moe": (checkpoints.TINY | experts.QWEN3_MOE, "mlp.experts.gate_up_proj"),
    "mixtral": (checkpoints.TINY | experts.MIXTRAL, "mlp.experts.gate_up_proj"),
    "granitemoe": (checkpoints.TINY | experts.GRANITE_MOE, "block_sparse_moe.experts.down_proj"),
    "glm4_moe": (checkpoints.TINY | experts.GLM, "mlp.experts.down_proj"),
    "gemma3": (
        release("gemma3", gemma.GEMMA3, mm_tokens_per_image=4),
        "model.language_model.norm.weight",
    ),
    "mistral3": (
        release("mistral3", long_context.MINISTRAL3, tie_word_embeddings=False),
        "model.language_model.norm.weight",
    ),
}


def has_tensor(folder, ending):
    with safe_open(folder / "model.safetensors", "pt") as file:
        return any(name.endswith(ending) for name in file.keys())  # noqa: SIM118


def runs_of(batch, folder, devices="cpu"):
    prompts = checkpoints.random_prompts(folder, [90])
    return scores.from_troupe(batch, folder, prompts, 8, "--threads", 1, devices=devices)


def agreement_check(folder, runs):
    references = scores.from_transformers(scores.transformers_load(folder), runs)
    assert scores.errors(runs, references).max() < scores.FLOAT32_TOLERANCE


@pytest.mark.parametrize("name", MODELS)
def test_the_published_layout_and_that_of_transformers_give_the_same_bits(batch, tmp_path, name):
    settings, own_tensor = MODELS[name]
    runs = []
    for is_published in (True, False):
        folder = tmp_path / str(is_published)
        checkpoints.write(folder, settings, save_original_format=is_published)
        assert has_tensor(folder, own_tensor) != is_published
        runs.append(runs_of(batch, folder, "cpu,cpu"))
    assert runs[0] == runs[1]
    agreement_check(folder, runs[0])


@pytest.mark.parametrize(
    "settings",
    [
        release(
            "gemma4",
            gemma.GEMMA4_EXPERTS | {"use_bidirectional_attention": "vision"},
            GEMMA4_VISION,
        ),
        release("mistral3", {"model_type": "mistral", "sliding_window": None}),
    ],
    ids=["gemma4", "mistral, tied by the release"],
)
def test_the_text_model_of_a_release_matches_transformers(batch, tmp_path, settings):
    folder = checkpoints.write(tmp_path, settings)
    assert not has_tensor(folder, "lm_head.weight")
    agreement_check(folder, runs_of(batch, folder))

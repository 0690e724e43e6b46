"""Seeded checkpoints, written by transformers, whose every weight matters to the output."""

import copy
import json
import random

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

TINY = {
    "model_type": "llama",
    "dtype": "float32",
    "num_hidden_layers": 2,
    "hidden_size": 96,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "intermediate_size": 136,
    "vocab_size": 331,
    "max_position_embeddings": 512,
}
ABSENT = object()  # in an edit, removes the setting


def torch_device(devices):
    return torch.device("cpu" if devices == "cpu" else f"cuda:{devices}")


def model_class(config):
    return AutoModelForImageTextToText if hasattr(config, "text_config") else AutoModelForCausalLM


def norm_distribution(model_type, name, size):
    center, spread = 1, 0.2
    if model_type.startswith("gemma") and name.endswith("model.norm.weight"):
        # Gemma's embedding is large and tied, so a positive norm would predict the input token.
        center, spread = 0, 1
    if model_type == "gemma4_text" and name.endswith(("q_norm.weight", "k_norm.weight")):
        center = (4 / size) ** 0.25  # nothing else scales the scores
        spread = center / 5
    return center - (model_type in ("gemma2", "gemma3_text")), spread


def distribution(model_type, name, shape):
    """The mean and the standard deviation of a tensor."""
    if name.endswith("e_score_correction_bias"):
        return 0, 0.1
    if name.endswith("bias"):
        return 0, 0.5
    if "norm" in name:
        return norm_distribution(model_type, name, shape[0])
    if name.endswith("sinks"):
        return 3, 1.5
    if name.endswith("router.scale"):
        return shape[0] ** 0.5, shape[0] ** 0.5 / 5
    if len(shape) == 1:
        return 0.8, 0.2
    if model_type == "gpt_oss" and "experts" in name:
        # These are stored transposed. A sixth of the gate's inputs lie beyond its limit.
        return 0, (5 if "gate_up" in name else 0.1) / shape[1] ** 0.5
    sharpens = any(part in name for part in ("q_proj", "k_proj", "qkv_proj", "embed", "lm_head"))
    return 0, (1.5 if sharpens else 1) / shape[-1] ** 0.5


def stored_tensors(model):
    """Its parameters, and the buffers that a checkpoint holds, by name."""
    stored = model.state_dict()
    buffers = {name: buffer for name, buffer in model.named_buffers() if name in stored}
    return dict(model.named_parameters()) | buffers


def randomize(model):
    """The usual initialisation gives nearly uniform attention, norms of 1 and biases of 0, all of
    which would hide mistakes."""
    model_type = model.config.get_text_config().model_type
    for name, tensor in stored_tensors(model).items():
        if tensor.dim() > 0:
            tensor.normal_(*distribution(model_type, name, tensor.shape))


def tokenizer_write(folder, size):
    """Every id gets a token, because Troupe never draws one that the tokenizer lacks."""
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens += [f"t{index}" for index in range(len(tokens), size)]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))


@torch.no_grad()
def write(folder, settings, devices="cpu", change=None, **saving):
    """`change` may alter the model before it is saved."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(**copy.deepcopy(settings))
    with torch_device(devices):
        model = model_class(config).from_config(config)
    randomize(model)
    if change:
        change(model)
    model.save_pretrained(folder, **saving)
    tokenizer_write(folder, config.get_text_config().vocab_size)
    return folder


def config_read(folder):
    return json.loads((folder / "config.json").read_text())


def merged(settings, changes):
    return {name: value for name, value in (settings | changes).items() if value is not ABSENT}


def config_edit(folder, changes):
    (folder / "config.json").write_text(json.dumps(merged(config_read(folder), changes)))


def random_prompts(folder, lengths):
    draw = random.Random(0)
    config = config_read(folder)
    vocabulary = range(config.get("text_config", config)["vocab_size"])
    return [draw.choices(vocabulary, k=length) for length in lengths]

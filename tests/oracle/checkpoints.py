"""Seeded checkpoints, written by transformers, whose every weight matters to the output."""

import copy
import json
import random

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM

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

# Each is a folder of bench/shapes and changes to it. The last has the layers of Llama-3.2-1B.
SHAPES = {
    "llama-2-13b": ("llama-2-13b", {}),
    "qwen2-7b": ("qwen2-7b", {}),
    "head-size-64": (
        "llama-3.1-8b",
        {
            "hidden_size": 2048,
            "intermediate_size": 8192,
            "vocab_size": 32001,
            "tie_word_embeddings": True,
        },
    ),
}
SHALLOW = {"num_hidden_layers": 2, "max_position_embeddings": 16384}


def shrink(settings):
    """The same head size and grouping, at a size that suits a CPU."""
    head_size = settings["hidden_size"] // settings["num_attention_heads"]
    group = settings["num_attention_heads"] // settings["num_key_value_heads"]
    kv_heads = 2 if group == 1 else 1
    return settings | {
        "num_attention_heads": kv_heads * group,
        "num_key_value_heads": kv_heads,
        "hidden_size": kv_heads * group * head_size,
        "intermediate_size": 256,
        "vocab_size": 1000 + settings["vocab_size"] % 8,
    }


def torch_device(devices):
    return torch.device("cpu" if devices == "cpu" else f"cuda:{devices}")


def randomize(model):
    """The usual initialisation gives nearly uniform attention, norms of 1 and biases of 0, all of
    which would hide mistakes."""
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            weight.normal_(0, 0.5)
        elif "norm" in name:
            weight.normal_(1, 0.2)
        else:
            sharpens = any(part in name for part in ("q_proj", "k_proj", "embed", "lm_head"))
            weight.normal_(0, (1.5 if sharpens else 1) / weight.shape[1] ** 0.5)


def tokenizer_write(folder, size):
    """Every id gets a token, because Troupe never draws one that the tokenizer lacks."""
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens += [f"t{index}" for index in range(len(tokens), size)]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))


@torch.no_grad()
def write(folder, settings, devices="cpu", **saving):
    torch.manual_seed(0)
    config = AutoConfig.for_model(**copy.deepcopy(settings))
    with torch_device(devices):
        model = AutoModelForCausalLM.from_config(config)
    randomize(model)
    model.save_pretrained(folder, **saving)
    tokenizer_write(folder, config.vocab_size)
    return folder


def config_read(folder):
    return json.loads((folder / "config.json").read_text())


def config_edit(folder, changes):
    (folder / "config.json").write_text(json.dumps(config_read(folder) | changes))


def random_prompts(folder, lengths):
    draw = random.Random(0)
    vocabulary = range(config_read(folder)["vocab_size"])
    return [draw.choices(vocabulary, k=length) for length in lengths]

"""Writes a checkpoint of any shape as fast as memory can be copied: every shard at once, and each
from one repeated block of small random values."""

import json
import math
import random
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from bench.program import config_read

SHARDS = 16
PERIOD = 65521  # values; a prime, so that neighbouring rows differ
REPEATS = 16  # of the period in a block, which stays in the processor's cache
SPREAD = 0.02
DTYPES = {"float16": ("F16", 2), "bfloat16": ("BF16", 2), "float32": ("F32", 4)}

Tensors = dict[str, list[int]]


def tensors_list(config: dict[str, Any]) -> Tensors:
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    q = config["num_attention_heads"] * config["head_dim"]
    kv = config["num_key_value_heads"] * config["head_dim"]
    layer = {"input_layernorm.weight": [hidden], "post_attention_layernorm.weight": [hidden]}
    attention_bias, mlp_bias = config.get("attention_bias"), config.get("mlp_bias")
    qkv_bias = attention_bias or config["model_type"] == "qwen2"
    for module, rows, columns, has_bias in [
        ("self_attn.q_proj", q, hidden, qkv_bias),
        ("self_attn.k_proj", kv, hidden, qkv_bias),
        ("self_attn.v_proj", kv, hidden, qkv_bias),
        ("self_attn.o_proj", hidden, q, attention_bias),
        ("mlp.gate_proj", mlp, hidden, mlp_bias),
        ("mlp.up_proj", mlp, hidden, mlp_bias),
        ("mlp.down_proj", hidden, mlp, mlp_bias),
    ]:
        layer[f"{module}.weight"] = [rows, columns]
        if has_bias:
            layer[f"{module}.bias"] = [rows]

    table = [config["vocab_size"], hidden]
    tensors = {"model.embed_tokens.weight": table, "model.norm.weight": [hidden]}
    for i in range(config["num_hidden_layers"]):
        tensors |= {f"model.layers.{i}.{name}": extent for name, extent in layer.items()}
    return tensors if config.get("tie_word_embeddings") else tensors | {"lm_head.weight": table}


def shards_fill(tensors: Tensors) -> dict[str, Tensors]:
    """Runs of tensors, in order, of about equal size."""
    total = sum(map(math.prod, tensors.values()))
    runs: dict[int, Tensors] = {}
    before = 0
    for name, extent in tensors.items():
        runs.setdefault(before * SHARDS // total, {})[name] = extent
        before += math.prod(extent)
    numbered = enumerate(runs.values(), start=1)
    return {f"model-{i:05}-of-{len(runs):05}.safetensors": run for i, run in numbered}


def block_make(dtype: str) -> bytes:
    draw = random.Random(0)
    values = [draw.uniform(-SPREAD, SPREAD) for _ in range(PERIOD)]
    if dtype == "bfloat16":  # the upper half of a float32
        return b"".join(struct.pack("<f", value)[2:] for value in values) * REPEATS
    return struct.pack(f"<{PERIOD}{'e' if dtype == 'float16' else 'f'}", *values) * REPEATS


def shard_write(path: Path, tensors: Tensors, dtype: str, block: bytes) -> None:
    code, value_bytes = DTYPES[dtype]
    header, size = {}, 0
    for name, extent in tensors.items():
        end = size + math.prod(extent) * value_bytes
        header[name] = {"dtype": code, "shape": extent, "data_offsets": [size, end]}
        size = end
    spelt = json.dumps(header).encode()
    spelt += b" " * (-len(spelt) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(spelt)) + spelt)
        for start in range(0, size, len(block)):
            file.write(block[: size - start])


def tokenizer_make(size: int) -> dict[str, Any]:
    """Byte-level BPE without merges, and with a token for every id."""
    # The printable bytes stand for themselves, and the 68 others for the code points from 256.
    tokens = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 256 + 68))]
    tokens += [f"t{index}" for index in range(len(tokens), size)]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "model": {"type": "BPE", "vocab": {t: i for i, t in enumerate(tokens)}, "merges": []},
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
    }


def checkpoint_write(shape: Path, folder: Path) -> int:
    """Gives the weights' size in bytes."""
    config = config_read(shape)
    dtype = config.get("dtype") or config["torch_dtype"]
    tensors = tensors_list(config)
    size = sum(map(math.prod, tensors.values())) * DTYPES[dtype][1]
    free = shutil.disk_usage(folder).free
    if size > free:
        raise SystemExit(f"{folder} has {free / 1e9:.1f} GB free, and needs {size / 1e9:.1f}")

    shards = shards_fill(tensors)
    files = {name: file for file, run in shards.items() for name in run}
    index = {"metadata": {"total_size": size}, "weight_map": files}
    shutil.copy(shape / "config.json", folder)
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer_make(config["vocab_size"])))
    write = partial(shard_write, dtype=dtype, block=block_make(dtype))
    with ThreadPoolExecutor(len(shards)) as threads:
        list(threads.map(write, (folder / file for file in shards), shards.values()))
    return size

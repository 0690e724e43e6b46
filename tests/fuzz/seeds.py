"""Writes the inputs that a fuzzer starts from: python -m tests.fuzz.seeds TARGET FOLDER"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

from tests.server.schemas import SCHEMAS
from tests.text.tokenizer_cases import TRAINED, awkward_texts


def safetensors_files():
    tensors = {"matrix": np.ones((2, 3), np.float16), "vector": np.ones(5, np.float32)}
    yield safetensors.numpy.save(tensors, {"format": "pt"})
    yield safetensors.numpy.save(tensors | {"empty": np.ones((0, 2)), "ids": np.arange(2)})


def tokenizers_with_texts():
    for seed, train in enumerate(TRAINED.values()):
        texts = awkward_texts(seed, 20)
        yield f"{train(280, texts).to_str()}\0<|start|>{''.join(texts)[:300]}".encode()


def templates():
    expressions = Path(__file__).parent.parent / "text/template/expressions.txt"
    for line in expressions.read_text().splitlines():
        yield f"{{% set m = messages[1].content %}}{{{{ {line} }}}}".encode()
    if data := os.environ.get("TROUPE_TEST_DATA"):
        yield from map(Path.read_bytes, Path(data, "chat_templates").iterdir())


SEEDS = {
    "safetensors": safetensors_files,
    "tokenizer": tokenizers_with_texts,
    "template": templates,
    "schema": lambda: [json.dumps(schema).encode() for schema in SCHEMAS.values()],
    "json_repair": lambda: [rb'{"a\ud83d": ["\ud83d\ude00\\", 18446744073709551615, -1.5e999]}'],
    "link": lambda: [bytes(1024)],
}

if __name__ == "__main__":
    target, folder = sys.argv[1:]
    for index, seed in enumerate(SEEDS[target]()):
        Path(folder, f"seed-{index}").write_bytes(seed)

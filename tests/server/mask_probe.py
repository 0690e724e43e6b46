"""Asks the real program which texts a mask lets through."""

import json
import subprocess
from pathlib import Path

import safetensors.numpy
from tokenizers import Tokenizer

from tests.oracle import checkpoints

CALLS_TEMPLATE = Path(__file__).with_name("calls.jinja")


def model_write(folder, texts):
    """Each text is one token, so a bias on that token asks for the text whole. Every logit is 0
    before its bias."""
    end = 256 + len(texts)
    settings = {"vocab_size": end + 1, "eos_token_id": end, "max_position_embeddings": 4096}
    checkpoints.write(folder, checkpoints.TINY | settings)
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    weights["model.norm.weight"] = weights["model.norm.weight"] * 0
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    checkpoints.tokenizer_write(folder, 256)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    spelt = [tokenizer.encode(text).tokens for text in texts]
    layout = json.loads(tokenizer.to_str())
    layout["model"]["vocab"] |= {"".join(each): 256 + i for i, each in enumerate(spelt)}
    tokenizer = Tokenizer.from_str(json.dumps(layout))
    tokenizer.add_special_tokens(["<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return {text: 256 + i for i, text in enumerate(texts)}


def replies(troupe, model, requests, *flags):
    """One reply for each request, whether or not some are refused."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    command = [troupe, "batch", model, "--devices", "cpu", "--threads", "1", *flags]
    done = subprocess.run(command, input=lines.encode(), capture_output=True)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode in (0, 1) and len(answers) == len(requests), done.stderr[-4000:]
    return answers


def refusal_of(reply):
    return reply.get("error", {}).get("message")


def tool_request(functions):
    """Asks for the first token of a call."""
    return {
        "messages": [{"role": "user", "content": "x"}],
        "tools": [{"type": "function", "function": function} for function in functions],
        "tool_choice": "required",
        "max_tokens": 1,
    }

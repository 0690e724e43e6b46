"""Measures what FP8 weights and an FP8 KV cache cost in perplexity, and compares back ends.

python -m bench.perplexity HuggingFaceTB/SmolLM2-135M-Instruct news.txt
python -m bench.perplexity MODEL --devices cpu 0

The start of the text is cut into windows, and every token but a window's first is scored from those
before it. With no text, the model writes the windows itself, by seeded sampling in 16 bits.
The dtype is always named, so that a CPU rounds the inputs of FP8 products as a GPU does.
"""

import argparse
import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from bench.program import RunError, Troupe, arguments_parse, config_read, parser_new

BASELINE = "16-bit"
FORMATS = {
    BASELINE: [],
    "FP8 weights": ["--quantize", "fp8"],
    "FP8 KV": ["--kv-dtype", "fp8"],
    "both": ["--quantize", "fp8", "--kv-dtype", "fp8"],
}
SCORING = {"max_tokens": 1, "temperature": 0, "prompt_logprobs": 0}
WRITING = {"temperature": 1, "top_p": 1, "ignore_eos": True, "return_token_ids": True}

Windows = list[list[int]]
Losses = list[list[float]]  # minus the logprob of each scored token, by window


@dataclass(frozen=True)
class Model:
    troupe: Troupe
    folder: Path
    dtype: str

    def answer(self, requests: list[dict[str, Any]], devices: str, *flags: str) -> list[Any]:
        """The one choice of each reply."""
        placing = ["--devices", devices, "--dtype", self.dtype]
        command = self.troupe.command("batch", self.folder, *placing, *flags)
        output = self.troupe.output(command, "".join(json.dumps(it) + "\n" for it in requests))
        return [json.loads(line)["choices"][0] for line in output.splitlines()]


@dataclass(frozen=True)
class Change:
    share: float  # of the perplexity
    error: float  # its standard error
    distance: float  # the mean distance that a token's logprob moves

    def __str__(self) -> str:
        return f"{self.share:+.2%} ± {self.error:.2%}, {self.distance:.4f} a token"


def folder_find(troupe: Troupe, name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    return Path(troupe.output([troupe.path, "pull", name]).strip())


def windows_cut(folder: Path, text: str, count: int, length: int) -> Windows:
    """Only whole ones. Each has a start token, if the tokenizer gives a text one."""
    tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
    tokenizer.no_truncation()
    start = tokenizer.encode("").ids[:1]
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    step = length - len(start)
    return [start + ids[i * step : (i + 1) * step] for i in range(min(count, len(ids) // step))]


def windows_write(model: Model, devices: str, count: int, length: int) -> Windows:
    start = [config_read(model.folder).get("bos_token_id") or 0]
    request = WRITING | {"prompt": start, "max_tokens": length - 1}
    choices = model.answer([request | {"seed": seed} for seed in range(count)], devices)
    return [start + choice["token_ids"] for choice in choices]


def losses_measure(model: Model, windows: Windows, devices: str, *flags: str) -> Losses:
    choices = model.answer([SCORING | {"prompt": window} for window in windows], devices, *flags)
    losses = []
    for window, choice in zip(windows, choices, strict=True):
        pairs = zip(window[1:], choice["prompt_logprobs"][1:], strict=True)
        losses.append([-entry[str(token)]["logprob"] for token, entry in pairs])
    return losses


def mean(values: Losses) -> float:
    return sum(map(sum, values)) / sum(map(len, values))


def change_between(losses: Losses, baseline: Losses) -> Change:
    """Tokens that share a window are not independent, so the error is taken over windows."""
    changes = [
        [loss - base for loss, base in zip(ours, theirs, strict=True)]
        for ours, theirs in zip(losses, baseline, strict=True)
    ]
    overall = mean(changes)
    variance = sum((mean([window]) - overall) ** 2 for window in changes) / (len(changes) - 1)
    return Change(
        share=math.expm1(overall),
        error=math.exp(overall) * math.sqrt(variance / len(changes)),
        distance=mean([list(map(abs, window)) for window in changes]),
    )


def formats_compare(model: Model, windows: Windows, placings: list[str]) -> list[Change]:
    """Prints a line for each format on each placing. Gives the changes from the first placing."""
    first = placings[0]
    losses = {}
    differences = []
    for devices in placings:
        for name, flags in FORMATS.items():
            ours = losses[devices, name] = losses_measure(model, windows, devices, *flags)
            line = f"{devices:<8}{name:<12}{math.exp(mean(ours)):10.4f}"
            if name != BASELINE:
                line += f"   against {BASELINE}: {change_between(ours, losses[devices, BASELINE])}"
            if devices != first:
                differences.append(change_between(ours, losses[first, name]))
                line += f"   against {first}: {differences[-1]}"
            print(line, flush=True)
    return differences


def options_parse() -> tuple[argparse.Namespace, Troupe]:
    parser = parser_new(__doc__)
    parser.add_argument("model", help="a folder, or a name on the hub")
    parser.add_argument("text", type=Path, nargs="?")
    parser.add_argument("--windows", type=int, default=32, help="the most to score")
    parser.add_argument("--length", type=int, default=1024, help="of a window, in tokens")
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    parser.add_argument(
        "--devices", nargs="+", default=["cpu"], help="later ones are compared with the first"
    )
    parser.add_argument(
        "--tolerance", type=float, default=0.5, help="percent by which their perplexity may differ"
    )
    parser.set_defaults(timeout=1800)
    options, troupe = arguments_parse(parser)
    if min(options.windows, options.length) < 2:
        parser.error("--windows and --length must be at least 2")
    return options, troupe


def main() -> None:
    options, troupe = options_parse()
    model = Model(troupe, folder_find(troupe, options.model), options.dtype)
    # A request generates at least one token, which needs a position too.
    length = min(options.length, config_read(model.folder)["max_position_embeddings"] - 1)
    if options.text:
        text = options.text.read_text(encoding="utf-8")
        windows = windows_cut(model.folder, text, options.windows, length)
        if len(windows) < 2:
            sys.exit(f"{options.text} does not fill two windows of {length}. Lower --length.")
    else:
        windows = windows_write(model, options.devices[0], options.windows, length)
    print(f"{len(windows)} windows of {length} tokens", flush=True)
    differences = formats_compare(model, windows, options.devices)
    if not all(100 * abs(change.share) <= options.tolerance for change in differences):
        sys.exit(f"The devices' perplexities differ by over {options.tolerance:g}%.")


if __name__ == "__main__":
    try:
        main()
    except (RunError, OSError, UnicodeDecodeError) as error:
        sys.exit(str(error))

"""Checks that a change has kept every token and logprob, and on a GPU every kernel launch.

python -m bench.compare_builds --before OLD/troupe MODEL... [--ranks 1 3] [--launches LIBRARY]
"""

import itertools
import json
import os
import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.cuda.timeline import spans_read, steps_of
from bench.program import Troupe, arguments_parse, config_read, parser_new, shape_find

PROMPT_LENGTHS = (1, 7, 40, 300)
OUTPUT_TOKENS = 24
FORMATS = {"as stored": [], "FP8 weights": ["--quantize=fp8"], "FP8 KV": ["--kv-dtype=fp8"]}


def requests_make(model: Path) -> list[dict[str, Any]]:
    """Each prompt is scored, and then continued by seeded sampling."""
    draw = random.Random(0)
    vocabulary = range(config_read(model)["vocab_size"])
    return [
        {
            "prompt": draw.choices(vocabulary, k=length),
            "max_tokens": OUTPUT_TOKENS,
            "temperature": 1,
            "seed": length,
            "ignore_eos": True,
            "logprobs": 3,
            "prompt_logprobs": 0,
            "return_token_ids": True,
        }
        for length in PROMPT_LENGTHS
    ]


def batch(troupe: Troupe, model: Path, requests: list[Any], flags: list[str]) -> list[Any]:
    """The tokens and logprobs of each reply. A printed logprob has all the digits of its float."""
    weights = [] if any(model.glob("*.safetensors")) else ["--random-weights"]
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    output = troupe.output(troupe.command("batch", model, *weights, *flags), lines)
    choices = [json.loads(line)["choices"][0] for line in output.splitlines()]
    return [
        (
            choice["token_ids"],
            choice["logprobs"]["token_logprobs"],
            [sorted(top.values()) for top in choice["logprobs"]["top_logprobs"]],
            [[each["logprob"] for each in at.values()] for at in choice["prompt_logprobs"][1:]],
        )
        for choice in choices
    ]


def launches(troupe: Troupe, model: Path, flags: list[str], library: Path) -> list[list[str]]:
    """The grid of each launch in each step of one request. cuBLASLt is left out, because its
    kernels are chosen by timing. Names are left out, because a change may rename a kernel."""
    with tempfile.NamedTemporaryFile() as recording:
        os.environ.update(CUDA_INJECTION64_PATH=str(library.resolve()), TIMELINE=recording.name)
        try:
            batch(troupe, model, requests_make(model)[-1:], [*flags, "--kernels=own"])
        finally:
            del os.environ["CUDA_INJECTION64_PATH"]
        steps = steps_of(spans_read(Path(recording.name)))
        return [[name.split()[-1] for name, _ in step if name != "idle"] for step in steps]


def verdict(before: list[Any], after: list[Any], what: str) -> bool:
    is_same = bool(before) and before == after
    print(f"{'same' if is_same else 'DIFFERENT':9} {what}", flush=True)
    return is_same


def main() -> None:
    parser = parser_new(__doc__)
    parser.add_argument("models", nargs="+", type=shape_find, help="without weights: random ones")
    parser.add_argument("--before", required=True, help="the program to compare with")
    parser.add_argument("--device", default="cpu", help="which every rank shares")
    parser.add_argument("--ranks", nargs="+", type=int, default=[1, 3])
    parser.add_argument("--launches", type=Path, help="libtimeline.so, to compare one rank's")
    options, after = arguments_parse(parser)
    builds = (replace(after, path=options.before), after)
    verdicts = []
    for model, name, ranks in itertools.product(options.models, FORMATS, options.ranks):
        if name == "FP8 weights" and config_read(model).get("quantization_config"):
            continue
        flags = [*FORMATS[name], "--devices", ",".join([options.device] * ranks)]
        case = f"{model.name}, {name}, {ranks} rank{'s' * (ranks > 1)}"
        old, new = (batch(build, model, requests_make(model), flags) for build in builds)
        verdicts.append(verdict(old, new, f"{case}: tokens and logprobs"))
        if options.launches and ranks == 1:
            old, new = (launches(build, model, flags, options.launches) for build in builds)
            verdicts.append(verdict(old, new, f"{case}: {sum(map(len, new))} launches"))
    if not all(verdicts):
        sys.exit(f"{verdicts.count(False)} of {len(verdicts)} comparisons differ")


if __name__ == "__main__":
    main()

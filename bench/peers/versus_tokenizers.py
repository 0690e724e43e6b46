"""Troupe's tokenizer beside the `tokenizers` library, on one thread and the same texts.

python -m bench.peers.versus_tokenizers FOLDER...

Troupe's time is that of `troupe tokenize` less its start, so it includes reading and writing JSON.
"""

import json
import os
import subprocess
import sysconfig
from functools import partial
from pathlib import Path

import torch
from tokenizers import Tokenizer

from bench.peers.torch_timing import median_s
from bench.program import Troupe, arguments_parse, parser_new

RUNS = 5
PIECE_CHARACTERS = 4000
TOTAL_CHARACTERS = 2_000_000


def loads() -> dict[str, list[str]]:
    """Python's own sources are prose and code that every machine has."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = "".join(path.read_text(errors="replace") for path in paths)[:TOTAL_CHARACTERS]
    starts = range(0, len(text), PIECE_CHARACTERS)
    return {
        "code and prose": [text[start : start + PIECE_CHARACTERS] for start in starts],
        "one letter": ["a" * 1_000_000],
    }


def load_compare(troupe: Troupe, folder: Path, texts: list[str]) -> str:
    library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    lines = "".join(json.dumps({"prompt": text}) + "\n" for text in texts).encode()
    ours = partial(subprocess.check_output, troupe.command("tokenize", folder))
    tokens = [json.loads(line)["tokens"] for line in ours(input=lines).splitlines()]
    if tokens != [encoding.ids for encoding in library.encode_batch(texts)]:
        raise RuntimeError(f"the two disagree on {folder}")

    time_s = partial(median_s, device=torch.device("cpu"), runs=RUNS)
    ours_s = time_s(partial(ours, input=lines)) - time_s(partial(ours, input=b""))
    theirs_s = time_s(partial(library.encode_batch_fast, texts))
    return f"Troupe {ours_s:.3f} s, tokenizers {theirs_s:.3f} s, {theirs_s / ours_s:.1f} times"


def main() -> None:
    parser = parser_new(__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    options, troupe = arguments_parse(parser)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    for folder in options.folders:
        for name, texts in loads().items():
            print(f"{folder.name}, {name}: {load_compare(troupe, folder, texts)}", flush=True)


if __name__ == "__main__":
    main()

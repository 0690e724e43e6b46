"""The `troupe` program as the benchmark scripts use it, and the shapes that they run it on."""

import argparse
import json
import shlex
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SHAPES = Path(__file__).parent / "shapes"

Report = dict[str, Any]


class RunError(Exception):
    """The program failed, or outlasted its timeout. It has given its own reasons on stderr."""


@dataclass(frozen=True)
class Troupe:
    path: str
    arguments: list[str]  # for every command
    timeout_s: float

    def command(self, name: str, *words: object) -> list[str]:
        return [self.path, name, *map(str, words), *self.arguments, "--quiet"]

    def output(self, command: list[str], stdin: str = "") -> str:
        try:
            return subprocess.check_output(command, input=stdin, text=True, timeout=self.timeout_s)
        except subprocess.TimeoutExpired:
            raise RunError(f"{shlex.join(command)} took over {self.timeout_s:g} s") from None
        except subprocess.CalledProcessError as error:
            raise RunError(f"{shlex.join(command)} ended with {error.returncode}") from None

    def bench(self, *words: object, **flags: float) -> list[Report]:
        """One report for each run."""
        spelt = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        output = self.output(self.command("bench", *words, *spelt, "--json"))
        return [json.loads(line) for line in output.splitlines()]

    def bench_shape(self, shape: Path, **flags: float) -> list[Report]:
        return self.bench(shape, "--random-weights", **flags)


def parser_new(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description,
        epilog="Other arguments go to troupe.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--troupe", default="build/troupe", help="the program")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each start of it")
    return parser


def arguments_parse(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, Troupe]:
    options, rest = parser.parse_known_args()
    return options, Troupe(options.troupe, rest, options.timeout)


def shape_find(name: str) -> Path:
    """An argument type: one of bench/shapes by name, or any folder with a config.json."""
    for folder in (SHAPES / name, Path(name)):
        if (folder / "config.json").is_file():
            return folder
    known = ", ".join(sorted(folder.name for folder in SHAPES.iterdir()))
    raise argparse.ArgumentTypeError(f"{name} has no config.json, and is not one of {known}")


def config_read(shape: Path) -> dict[str, Any]:
    """With the sizes that a config may leave out."""
    config = json.loads((shape / "config.json").read_text())
    heads = config["num_attention_heads"]
    return {"head_dim": config["hidden_size"] // heads, "num_key_value_heads": heads, **config}


def median(reports: list[Report], key: str) -> float:
    """NaN if a run could not give the figure."""
    values = [report[key] for report in reports]
    return float("nan" if None in values else statistics.median(values))

"""Runs each work that has a target on an H100, and prints its median beside the limit and target.

python -m bench.targets [--rows 13b-decode qwen-256] [--runs 3] [--save reports.json]
"""

import json
import math
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

from bench.program import SHAPES, Report, RunError, arguments_parse, median, parser_new


@dataclass(frozen=True)
class Work:
    shape: str
    input: int = 512
    output: int = 256
    requests: int = 1
    temperature: float = 0
    top_p: float = 1
    engine: tuple[str, ...] = ()

    def flags(self) -> dict[str, float]:
        flags = {"input": self.input, "output": self.output, "requests": self.requests}
        sampling = {"temperature": self.temperature, "top_p": self.top_p}
        return {**flags, **(sampling if self.temperature else {})}


@dataclass(frozen=True)
class Figure:
    key: str
    share_key: str | None
    unit: str
    is_cost: bool = False
    scale: float = 1


@dataclass(frozen=True)
class Row:
    work: Work
    figure: Figure
    target: float | None = None  # with a baseline, for the ratio to that
    baseline: str | None = None  # another row


DECODE = Figure("decode_tokens_per_s", "decode_share", "decode tokens/s")
OUTPUT = Figure("output_tokens_per_s", "output_share", "output tokens/s")
FIRST_TOKEN = Figure("first_token_p50_ms", "prefill_share", "ms to first token", is_cost=True)
MEMORY = Figure("device_bytes", None, "GiB", is_cost=True, scale=2**30)

FP8 = ("--quantize=fp8",)
FP8_KV = ("--kv-dtype=fp8",)
QWEN_256 = Work("qwen2-7b", requests=256)
LONG_CONTEXT = Work("llama-3.1-8b", input=32000, output=64)
FULL_13B = Work("llama-2-13b-awq", input=3840, engine=("--max-context=4096", "--kv-memory=4GiB"))
QWEN_MOE = Work("qwen3-30b-a3b")
GPT_OSS = Work("gpt-oss-20b")
ROWS = {
    "13b-decode": Row(Work("llama-2-13b"), DECODE, 103),
    "qwen-decode": Row(Work("qwen2-7b"), DECODE, 182),
    "8b-decode": Row(Work("llama-3.1-8b"), DECODE, 173),
    "13b-first-token": Row(Work("llama-2-13b", input=2048, output=1), FIRST_TOKEN, 90),
    "qwen-first-token": Row(Work("qwen2-7b", input=2048, output=1), FIRST_TOKEN, 47),
    "13b-64": Row(Work("llama-2-13b", requests=64), OUTPUT, 2300),
    "qwen-256": Row(QWEN_256, OUTPUT, 11500),
    "8b-long-context": Row(LONG_CONTEXT, DECODE),
    "qwen-top-p": Row(replace(QWEN_256, temperature=1, top_p=0.9), DECODE, baseline="qwen-256"),
    "qwen-fp8-decode": Row(Work("qwen2-7b", engine=FP8), DECODE, 1.5, "qwen-decode"),
    "qwen-fp8-256": Row(replace(QWEN_256, engine=FP8), OUTPUT, 1.35, "qwen-256"),
    "qwen-w8-decode": Row(Work("qwen2-7b-w8a16"), DECODE, baseline="qwen-decode"),
    "qwen-w8-256": Row(replace(QWEN_256, shape="qwen2-7b-w8a16"), OUTPUT, baseline="qwen-256"),
    "qwen-awq-decode": Row(Work("qwen2-7b-awq"), DECODE, 2, "qwen-decode"),
    "qwen-awq-256": Row(replace(QWEN_256, shape="qwen2-7b-awq"), OUTPUT, baseline="qwen-256"),
    "13b-awq-decode": Row(Work("llama-2-13b-awq"), DECODE, baseline="13b-decode"),
    "13b-awq-memory": Row(FULL_13B, MEMORY, 15),
    "qwen-fp8-kv-256": Row(replace(QWEN_256, engine=FP8_KV), OUTPUT, baseline="qwen-256"),
    "8b-fp8-kv-long": Row(replace(LONG_CONTEXT, engine=FP8_KV), DECODE, baseline="8b-long-context"),
    "moe-decode": Row(QWEN_MOE, DECODE, 300),
    "moe-first-token": Row(replace(QWEN_MOE, input=2048, output=1), FIRST_TOKEN, 50),
    "moe-8": Row(replace(QWEN_MOE, requests=8), OUTPUT, 750),
    "moe-128": Row(replace(QWEN_MOE, requests=128), OUTPUT, 4500),
    "oss-decode": Row(GPT_OSS, DECODE, 450),
    "oss-first-token": Row(replace(GPT_OSS, input=2048, output=1), FIRST_TOKEN, 48),
    "oss-256": Row(replace(GPT_OSS, requests=256), OUTPUT, 11500),
    "oss-120b-64": Row(Work("gpt-oss-120b", requests=64), OUTPUT),
    "gemma-decode": Row(Work("gemma-4-26b-a4b"), DECODE, 250),
}


def row_text(row: Row, reports_of: Callable[[Work], list[Report]]) -> str:
    figure, reports = row.figure, reports_of(row.work)

    def value_of(reports: list[Report]) -> float:
        return median(reports, figure.key) / figure.scale

    value = value_of(reports)
    each = " ".join(f"{value_of([report]):.1f}" for report in reports)
    parts = [f"{value:8.1f} {figure.unit} ({each})"]
    share = median(reports, figure.share_key) if figure.share_key else math.nan
    if not math.isnan(share):
        limit = value * share if figure.is_cost else value / share
        parts.append(f"{share:.1%} of the limit of {limit:.1f}")
    experts = reports[0].get("prefill_experts" if figure is FIRST_TOKEN else "decode_experts")
    if experts:
        parts.append(f"{experts:.1f} experts a layer")
    if row.baseline:
        value /= value_of(reports_of(ROWS[row.baseline].work))
        parts.append(f"{value:.3f} of {row.baseline}")
    if row.target:
        is_met = value <= row.target if figure.is_cost else value >= row.target
        parts.append(f"target {row.target:g} {'met' if is_met else 'MISSED'}")
    return ", ".join(parts)


def main() -> None:
    parser = parser_new(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--runs", type=int, default=3, help="of each work, on one engine")
    parser.add_argument("--shapes", type=Path, default=SHAPES, help="a folder of shapes")
    parser.add_argument("--save", type=Path, help="a file for every report, kept up to date")
    options, troupe = arguments_parse(parser)
    saved: list[Report] = []

    @cache  # a work that two rows need runs once
    def reports_of(work: Work) -> list[Report]:
        words = (options.shapes / work.shape, "--random-weights", *work.engine)
        reports = troupe.bench(*words, runs=options.runs, **work.flags())
        saved.append({"work": asdict(work), "reports": reports})
        if options.save:
            options.save.write_text(json.dumps(saved, indent=1))
        return reports

    failed = []
    for name in options.rows:
        try:
            text = row_text(ROWS[name], reports_of)
        except RunError as error:
            text = f"FAILED: {error}"
            failed.append(name)
        print(f"{name:16} {text}", flush=True)
    if saved:
        firsts = [entry["reports"][0] for entry in saved]
        print(
            f"{firsts[0]['device']}, median ceilings: "
            f"{median(firsts, 'ceiling_bytes_per_s') / 1e12:.3g} TB/s, "
            f"{median(firsts, 'ceiling_flops_per_s') / 1e12:.3g} TFLOP/s"
        )
    if failed:
        sys.exit(f"Rows that failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()

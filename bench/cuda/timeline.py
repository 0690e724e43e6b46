"""Where a step's time goes, and how long the GPU idles, from what libtimeline.so recorded.

Kernels overlap, so each is charged from the end of the one before, or its own start if later.
Steps are grouped by the kernels that they launch, and the costliest groups are shown.
"""

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

FIRST_KERNEL = "embedding"


class Span(NamedTuple):
    start_ns: int
    end_ns: int
    name: str


def short_name(symbol: str) -> str:
    """Ours lose their mangling, and cuBLASLt's keep the part that gives the tile."""
    ours = re.search(r"\d([a-z_]+)_kernel", symbol)
    return ours[1] if ours else symbol[:44]


def spans_read(path: Path) -> list[Span]:
    fields = (line.split("\t") for line in path.read_text().splitlines())
    spans = [Span(int(a), int(b), f"{short_name(name)} x{blocks}") for a, b, blocks, name in fields]
    return sorted(spans, key=lambda span: span.end_ns)


def steps_of(spans: list[Span]) -> Iterator[list[tuple[str, int]]]:
    """Each step's charges in order, with idle time as one of them. The last is left out."""
    step: list[tuple[str, int]] = []
    before_ns = 0
    for span in spans:
        if step:
            step.append(("idle", max(0, span.start_ns - before_ns)))
        if span.name.startswith(FIRST_KERNEL) and step:
            yield step
            step = []
        if step or span.name.startswith(FIRST_KERNEL):
            step.append((span.name, span.end_ns - max(span.start_ns, before_ns)))
        before_ns = span.end_ns


def group_print(steps: list[list[tuple[str, int]]]) -> None:
    """A kernel is told apart by the one before it, since one may serve several products."""
    charged: Counter[tuple[str, str]] = Counter()
    calls: Counter[tuple[str, str]] = Counter()
    for step in steps:
        before = ""
        for name, duration_ns in step:
            key = (name, "" if name == "idle" else before)
            charged[key] += duration_ns
            calls[key] += 1
            before = before if name == "idle" else name
    total_ns = charged.total()
    print(f"{len(steps)} steps of {total_ns / len(steps) / 1e6:.3f} ms")
    for key, duration_ns in charged.items():
        if duration_ns > total_ns / 1000 or key[0] == "idle":
            print(
                f"  {duration_ns / total_ns:6.1%} {calls[key] / len(steps):5.0f} x "
                f"{duration_ns / calls[key] / 1e3:8.2f} us  {key[0]}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--groups", type=int, default=2)
    options = parser.parse_args()
    groups = defaultdict(list)
    for step in steps_of(spans_read(options.recording)):
        groups[tuple(name for name, _ in step)].append(step)

    def busy_ns(steps: list[list[tuple[str, int]]]) -> int:
        return sum(duration for step in steps for name, duration in step if name != "idle")

    for steps in sorted(groups.values(), key=busy_ns, reverse=True)[: options.groups]:
        group_print(steps)


if __name__ == "__main__":
    main()

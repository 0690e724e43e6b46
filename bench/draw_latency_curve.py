"""Draws throughput against latency as SVG, with a curve for each file of latency_curve.py's.

python -m bench.draw_latency_curve curve.json... > curve.svg
"""

import argparse
import json
import math
from dataclasses import dataclass
from html import escape
from itertools import cycle
from pathlib import Path
from typing import Any, Self

LATENCY, THROUGHPUT = "between_tokens_p50_ms", "output_tokens_per_s"
WIDTH, HEIGHT = 640, 400
LEFT, RIGHT, TOP, BOTTOM = 78, 610, 44, 350
COLOURS = ["#1f618d", "#c0392b", "#1e8449", "#7d3c98"]
MOST_TICKS = 8


@dataclass
class Axis:
    """From zero to the first round number past the data."""

    ticks: list[float]
    start: int
    end: int

    @classmethod
    def fit(cls, most: float, start: int, end: int) -> Self:
        decade = 10 ** math.floor(math.log10(most / MOST_TICKS))
        step = next(decade * k for k in (1, 2, 5, 10) if decade * k * MOST_TICKS >= most)
        return cls([step * i for i in range(int(most / step) + 2)], start, end)

    def place(self, value: float) -> float:
        return round(self.start + (self.end - self.start) * value / self.ticks[-1], 1)


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(words)}</text>'


def grid(across: Axis, up: Axis) -> list[str]:
    parts = [
        text((LEFT + RIGHT) / 2, HEIGHT - 12, "median time between tokens, ms"),
        text(-(TOP + BOTTOM) / 2, 18, "output tokens/s", 'transform="rotate(-90)"'),
    ]
    for tick in across.ticks:
        parts.append(f'<path d="M{across.place(tick)} {TOP}V{BOTTOM}" stroke="#e5e5e5"/>')
        parts.append(text(across.place(tick), BOTTOM + 17, f"{tick:g}", 'fill="#777"'))
    for tick in up.ticks:
        parts.append(f'<path d="M{LEFT} {up.place(tick)}H{RIGHT}" stroke="#e5e5e5"/>')
        label_style = 'fill="#777" text-anchor="end"'
        parts.append(text(LEFT - 8, up.place(tick) + 4, f"{tick:,.10g}", label_style))
    return parts


def line(points: list[dict[str, Any]], across: Axis, up: Axis, colour: str) -> list[str]:
    places = [(across.place(point[LATENCY]), up.place(point[THROUGHPUT])) for point in points]
    path = "L".join(f"{x} {y}" for x, y in places)
    parts = [f'<path d="M{path}" stroke="{colour}" stroke-width="2" fill="none"/>']
    for (x, y), point in zip(places, points, strict=True):
        parts.append(f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>')
        label_style = f'fill="{colour}" text-anchor="end"'
        parts.append(text(x - 7, y - 4, str(point["concurrency"]), label_style))
    return parts


def draw(curves: list[dict[str, Any]]) -> str:
    points = [point for curve in curves for point in curve["points"]]
    across = Axis.fit(max(point[LATENCY] for point in points), LEFT, RIGHT)
    up = Axis.fit(max(point[THROUGHPUT] for point in points), BOTTOM, TOP)
    title = "{device}, {input} tokens in and {output} out, by requests at once".format(**points[0])
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="12" text-anchor="middle">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text(WIDTH / 2, 24, title, 'font-weight="bold"'),
        *grid(across, up),
    ]
    for i, (curve, colour) in enumerate(zip(curves, cycle(COLOURS))):
        parts += line(curve["points"], across, up, colour)
        legend_style = f'fill="{colour}" text-anchor="start" font-weight="bold"'
        parts.append(text(LEFT + 10, TOP + 18 * (i + 1), curve["shape"], legend_style))
    return "\n".join([*parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    print(draw([json.loads(file.read_text()) for file in parser.parse_args().files]))


if __name__ == "__main__":
    main()

"""Draws a trace's first preemption, SWAP_IN and RECOMPUTE as an SVG sequence diagram.

python scripts/draw_preemption.py trace.json > docs/preemption.svg
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ACTORS = ["detokenizer", "KV manager", "scheduler", "coordinator", "executor 0"]
COUNTERS = {"KV blocks held": "pool", "swap blocks held": "swap"}
RESUMES = {"RECOMPUTE", "SWAP_IN"}
HIGHLIGHTED = {"DENIED", "PREEMPT", "PREEMPTED", "RESUMABLE", "RESUMED"} | RESUMES
LEFT, COLUMN, TOP, ROW = 130, 190, 62, 21


@dataclass
class Message:
    name: str
    sender: str
    receiver: str
    sent_us: float
    request: int
    reason: str | None


def messages_read(events: list[dict[str, Any]]) -> list[Message]:
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    receivers = {e["bind_id"]: tracks[e["tid"]] for e in events if e.get("flow_in")}
    messages = [
        Message(
            e["name"],
            tracks[e["tid"]],
            receivers[e["bind_id"]],
            e["ts"],
            e["args"]["request"],
            e["args"].get("reason"),
        )
        for e in events
        if e.get("flow_out") and e["bind_id"] in receivers and tracks[e["tid"]] in ACTORS
    ]
    return sorted(messages, key=lambda message: message.sent_us)


def next_launch(messages: list[Message], start: int) -> int:
    """The index of the first message from `start` on that reaches an executor."""
    return next(i for i in range(start, len(messages)) if messages[i].receiver == ACTORS[-1])


def episode(messages: list[Message]) -> list[Message | int]:
    """The messages to draw, with the number of steps that are left out between any two parts.

    One part runs from the last grant before the first PREEMPT. The others run from the RESERVE
    before the first SWAP_IN, and the first RECOMPUTE. Each ends when a step reaches an executor.
    """
    names = [message.name for message in messages]
    if "PREEMPT" not in names:
        sys.exit("The trace holds no preemption. Record one with a smaller --kv-blocks.")
    starts = {"PREEMPT": "GRANTED"} | dict.fromkeys(RESUMES, "RESERVE")
    shown: list[Message | int] = []
    end = 0
    for middle in sorted(names.index(name) for name in starts if name in names):
        start = max(i for i in range(middle) if names[i] == starts[names[middle]])
        if shown and start > end:
            shown.append(names[end:start].count("TOKENS"))
        start, end = max(start, end), next_launch(messages, middle) + 1
        shown += messages[start:end]
    return shown


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{words}</text>'


def row(message: Message, y: int) -> list[str]:
    start, end = (LEFT + COLUMN * ACTORS.index(a) for a in (message.sender, message.receiver))
    back = 7 if end < start else -7
    colour = "#c0392b" if message.name in HIGHLIGHTED else "#333"
    label = message.name + (f" #{message.request}" if message.request else "")
    label += f", {message.reason}" if message.reason else ""
    middle = end + (COLUMN / 2 if end < start else -COLUMN / 2)
    arrow = f"M{start} {y}H{end}m{back} -3l{-back} 3l{back} 3"
    return [
        f'<path d="{arrow}" stroke="{colour}" fill="none"/>',
        text(middle, y - 4, label, f'fill="{colour}"'),
    ]


def draw(events: list[dict[str, Any]]) -> str:
    messages = episode(messages_read(events))
    start_us = min(message.sent_us for message in messages if isinstance(message, Message))
    right = LEFT + COLUMN * (len(ACTORS) - 1)
    width, height = right + 190, TOP + ROW * len(messages)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" font-size="12" text-anchor="middle">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        text(45, 24, "time, µs", 'fill="#777"'),
    ]
    for i, actor in enumerate(ACTORS):
        x = LEFT + COLUMN * i
        parts.append(text(x, 24, actor, 'font-weight="bold"'))
        parts.append(f'<path d="M{x} 34V{height - 8}" stroke="#ccc"/>')
    for i, title in enumerate(COUNTERS.values()):
        parts.append(text(right + 90 + 60 * i, 24, title, 'fill="#777"'))

    for i, message in enumerate(messages):
        y = TOP + ROW * i
        if isinstance(message, int):
            parts.append(f'<rect y="{y - 14}" width="{width}" height="{ROW - 4}" fill="#eee"/>')
            parts.append(text(width / 2, y - 1, f"{message} steps later", 'fill="#555"'))
            continue
        parts += row(message, y)
        parts.append(text(45, y, f"{message.sent_us - start_us:,.0f}", 'fill="#777"'))
        for k, counter in enumerate(COUNTERS if message.sender == "KV manager" else ()):
            known = [e for e in events if e["name"] == counter and e["ts"] <= message.sent_us]
            parts.append(text(right + 90 + 60 * k, y, known[-1]["args"]["value"], 'fill="#777"'))
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(draw(json.loads(Path(sys.argv[1]).read_text())))

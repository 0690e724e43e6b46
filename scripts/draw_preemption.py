"""Draws the messages around a trace's first preemption as an SVG sequence diagram.

python scripts/draw_preemption.py trace.json > docs/preemption.svg
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ACTORS = ["detokenizer", "KV manager", "scheduler", "coordinator", "executor 0"]
COUNTERS = {"KV blocks held": "pool", "swap blocks held": "swap"}
HIGHLIGHTED = {"DENIED", "PREEMPT", "PREEMPTED"}
LEFT, COLUMN, TOP, ROW = 130, 135, 62, 21


@dataclass
class Message:
    name: str
    sender: str
    receiver: str
    sent_us: float
    request: int


def messages_read(events: list[dict[str, Any]]) -> list[Message]:
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    receivers = {e["bind_id"]: tracks[e["tid"]] for e in events if e.get("flow_in")}
    messages = [
        Message(e["name"], tracks[e["tid"]], receivers[e["bind_id"]], e["ts"], e["args"]["request"])
        for e in events
        if e.get("flow_out") and e["bind_id"] in receivers and tracks[e["tid"]] in ACTORS
    ]
    return sorted(messages, key=lambda message: message.sent_us)


def episode(messages: list[Message]) -> list[Message]:
    """From the last grant before the first PREEMPT until the next step reaches an executor."""
    names = [message.name for message in messages]
    if "PREEMPT" not in names:
        sys.exit("The trace holds no preemption. Record one with a smaller --kv-blocks.")
    middle = names.index("PREEMPT")
    first = max(i for i in range(middle) if names[i] == "GRANTED")
    last = next(i for i in range(middle, len(names)) if messages[i].receiver == ACTORS[-1])
    return messages[first : last + 1]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{words}</text>'


def row(message: Message, y: int) -> list[str]:
    start, end = (LEFT + COLUMN * ACTORS.index(a) for a in (message.sender, message.receiver))
    back = 7 if end < start else -7
    colour = "#c0392b" if message.name in HIGHLIGHTED else "#333"
    label = message.name + (f" #{message.request}" if message.request else "")
    middle = end + (COLUMN / 2 if end < start else -COLUMN / 2)
    arrow = f"M{start} {y}H{end}m{back} -3l{-back} 3l{back} 3"
    return [
        f'<path d="{arrow}" stroke="{colour}" fill="none"/>',
        text(middle, y - 4, label, f'fill="{colour}"'),
    ]


def draw(events: list[dict[str, Any]]) -> str:
    messages = episode(messages_read(events))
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
        parts += row(message, y)
        parts.append(text(45, y, f"{message.sent_us - messages[0].sent_us:,.0f}", 'fill="#777"'))
        for k, counter in enumerate(COUNTERS if message.sender == "KV manager" else ()):
            known = [e for e in events if e["name"] == counter and e["ts"] <= message.sent_us]
            parts.append(text(right + 90 + 60 * k, y, known[-1]["args"]["value"], 'fill="#777"'))
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(draw(json.loads(Path(sys.argv[1]).read_text())))

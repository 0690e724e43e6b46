"""What speculation gains and costs. Two engines, with it and without, answer by turns.

python -m bench.speculation HuggingFaceTB/SmolLM2-135M-Instruct
python -m bench.speculation bench/shapes/qwen2-7b --random-weights --input 512 8192

copy     a chat that repeats a passage
prose    a chat that makes up a story
random   tokens that never repeat, so nothing is drafted
verify   one token again and again, so every step verifies all of its drafts

The two chats need trained weights. Each prompt is in the prefix cache before it is timed.

The targets, for one sequence: copy takes at most half the steps; prose and random take under 1.03
times as long; and on a GPU, a step of verify with 4 drafts takes under 1.15 times a plain one.
"""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bench.program import Report, RunError, Troupe, arguments_parse, parser_new

PASSAGE = (
    "The harbour at Eldwick dries out twice a day, so the ferry keeps no fixed timetable. Its "
    "skipper chalks tomorrow's crossings on a board outside the bakery, and anyone who misses the "
    "last one must walk nine miles round by the bridge. In winter the boat carries mostly post, "
    "coal and schoolchildren. In summer it fills with walkers, who are always surprised that the "
    "fare is collected on the far side. Nobody remembers why, but one story says that an early "
    "owner refused to charge for a voyage that he might not finish."
)
CHATS = {
    "copy": (f"Repeat this text exactly, word for word:\n\n{PASSAGE}", 0),
    "prose": ("Write a story about a lighthouse keeper who finds a map.", 0.8),
}
WORKS = [*CHATS, "random", "verify"]
TOKENS = range(100, 1000)  # which any vocabulary has
REPEATS = 32  # at the end of the prompt, so that drafting starts at once
CHAT_TOKENS = 512  # more than either prompt
BLOCK_SIZE = 16


def request_make(work: str, input_tokens: int, output_tokens: int) -> Report:
    request: Report = {"max_tokens": output_tokens, "seed": 1, "return_token_ids": True}
    if work in CHATS:
        text, temperature = CHATS[work]
        messages = [{"role": "user", "content": text}]
        return request | {"messages": messages, "temperature": temperature, "logprobs": True}
    prompt = random.Random(0).choices(TOKENS, k=input_tokens)
    request |= {"prompt": prompt, "ignore_eos": True, "logprobs": 0}
    if work == "random":
        return request | {"temperature": 2, "logit_bias": dict.fromkeys(TOKENS[:300], 30)}
    prompt[-REPEATS:] = [TOKENS[0]] * REPEATS
    return request | {"temperature": 0, "logit_bias": {TOKENS[0]: 100}}


@dataclass
class Engine:
    process: subprocess.Popen[str]
    times_s: list[float] = field(default_factory=list)
    stats: Report = field(default_factory=dict)  # once it has closed

    def answer(self, request: Report) -> object:
        assert self.process.stdin and self.process.stdout
        start = time.perf_counter()
        print(json.dumps(request), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        self.times_s.append(time.perf_counter() - start)
        if not line or "error" in json.loads(line):
            raise RunError(line or "troupe ended, or outlasted --timeout, without a reply")
        return json.loads(line)["choices"]

    def mean(self, stat: str) -> float:
        """For each request."""
        return float(self.stats[stat]) / len(self.times_s)


@contextlib.contextmanager
def engine_open(troupe: Troupe, *flags: object) -> Iterator[Engine]:
    with tempfile.TemporaryDirectory() as folder:
        stats = Path(folder) / "stats.json"
        command = troupe.command("batch", *flags, "--stats", stats)
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
            watchdog = threading.Timer(troupe.timeout_s, process.kill)
            watchdog.start()
            engine = Engine(process)
            try:
                yield engine
            finally:
                watchdog.cancel()
        engine.stats = json.loads(stats.read_text())


def work_measure(troupe: Troupe, request: Report, options: argparse.Namespace) -> str:
    # Pools no larger than the work, so that both engines fit one device.
    context = max(*options.input, CHAT_TOKENS) + options.output
    blocks = (context + options.choices * (options.output + 4 * BLOCK_SIZE)) // BLOCK_SIZE
    flags = [options.model, "--block-size", BLOCK_SIZE, "--kv-blocks", blocks]
    with (
        engine_open(troupe, *flags) as plain,
        engine_open(troupe, *flags, "--speculate", options.speculate) as drafting,
    ):
        for _ in range(1 + options.runs):
            if plain.answer(request) != drafting.answer(request):
                raise RunError("speculation changed a reply")
    pairs = zip(plain.times_s[1:], drafting.times_s[1:], strict=True)
    ratios = sorted(with_s / without_s for without_s, with_s in pairs)
    ratio = statistics.median(ratios)
    steps = drafting.mean("steps") / plain.mean("steps")
    plain_step_ms = 1000 * statistics.median(plain.times_s[1:]) / plain.mean("steps")
    return (
        f"{plain.mean('steps'):.0f} steps become {drafting.mean('steps'):.0f}, with "
        f"{drafting.mean('draft_tokens_accepted'):.0f} of {drafting.mean('draft_tokens'):.0f} "
        f"drafts accepted; time x{ratio:.3f} ({ratios[0]:.3f} to {ratios[-1]:.3f}); "
        f"a step x{ratio / steps:.3f} of {plain_step_ms:.2f} ms"
    )


def main() -> None:
    parser = parser_new(__doc__)
    parser.set_defaults(timeout=600)
    parser.add_argument("model")
    parser.add_argument("--works", nargs="+", choices=WORKS, help="default: all that can run")
    parser.add_argument("--speculate", type=int, default=4)
    parser.add_argument("--input", type=int, nargs="+", default=[512], help="but for the chats")
    parser.add_argument("--output", type=int, default=256)
    parser.add_argument("--choices", type=int, default=1, help="sequences that run at once")
    parser.add_argument("--runs", type=int, default=5)
    options, troupe = arguments_parse(parser)
    is_trained = "--random-weights" not in troupe.arguments
    for work in options.works or [work for work in WORKS if is_trained or work not in CHATS]:
        for input_tokens in [0] if work in CHATS else options.input:
            request = request_make(work, input_tokens, options.output) | {"n": options.choices}
            name = work if work in CHATS else f"{work}, {input_tokens} in"
            print(f"{name}: {work_measure(troupe, request, options)}", flush=True)


if __name__ == "__main__":
    main()

"""Throughput with demand at four times the KV pool, beside the same load held to what fits.

Arguments that it does not know, the model among them, go to `troupe bench`.
"""

import argparse
import json
import subprocess
from typing import Any

BLOCK_SIZE = 16
OVERLOAD = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--troupe", default="build/troupe")
    parser.add_argument("--input", type=int, default=512)
    parser.add_argument("--output", type=int, default=256)
    parser.add_argument("--fit", type=int, default=32, help="whole requests that the pool holds")
    options, rest = parser.parse_known_args()
    blocks = options.fit * -(-(options.input + options.output) // BLOCK_SIZE)
    requests = OVERLOAD * options.fit

    def bench(concurrency: int) -> float:
        flags = {
            "input": options.input,
            "output": options.output,
            "requests": requests,
            "concurrency": concurrency,
            "max-batch": requests,
            "kv-blocks": blocks,
            "block-size": BLOCK_SIZE,
        }
        command = [options.troupe, "bench", *rest, "--json", "--quiet"]
        command += [word for flag, value in flags.items() for word in (f"--{flag}", str(value))]
        report: dict[str, Any] = json.loads(subprocess.check_output(command))
        rate, stats = float(report["output_tokens_per_s"]), report["stats"]
        print(
            f"{concurrency:4} at once: {rate:8.1f} tokens/s, {stats['preemptions']:4} preemptions, "
            f"{stats['recomputed_tokens']:6} tokens recomputed",
            flush=True,
        )
        return rate

    by_hand = max(bench(options.fit), bench(options.fit // 2))
    print(f"Overloaded, it keeps {bench(requests) / by_hand:.1%} of the best that fits")


if __name__ == "__main__":
    main()

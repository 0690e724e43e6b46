"""Measures throughput and latency at each of several concurrencies, for draw_latency_curve.py.

python -m bench.latency_curve qwen2-7b curve.json [--concurrency 1 16 64 256]
"""

import json
from pathlib import Path

from bench.program import Report, arguments_parse, parser_new, shape_find


def main() -> None:
    parser = parser_new(__doc__)
    parser.add_argument("shape", type=shape_find)
    parser.add_argument("file", type=Path, help="for the points, kept up to date")
    parser.add_argument("--concurrency", type=int, nargs="+", default=[1, 8, 32, 64, 128, 256])
    parser.add_argument("--input", type=int, default=512)
    parser.add_argument("--output", type=int, default=256)
    parser.add_argument("--waves", type=int, default=1, help="requests, over the concurrency")
    options, troupe = arguments_parse(parser)
    if options.output < 2:
        parser.error("the time between tokens needs an --output of 2 or more")

    points: list[Report] = []
    for concurrency in options.concurrency:
        [point] = troupe.bench_shape(
            options.shape,
            input=options.input,
            output=options.output,
            requests=concurrency * options.waves,
            concurrency=concurrency,
        )
        points.append(point)
        options.file.write_text(json.dumps({"shape": options.shape.name, "points": points}))
        print(
            f"{concurrency:4} at once: {point['output_tokens_per_s']:8.1f} tokens/s, "
            f"{point['between_tokens_p50_ms']:6.2f} ms between tokens, "
            f"{point['first_token_p50_ms']:7.1f} ms to the first",
            flush=True,
        )


if __name__ == "__main__":
    main()

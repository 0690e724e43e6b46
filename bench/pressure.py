"""Throughput with demand at four times the KV pool, beside the same load held to what fits.

python -m bench.pressure bench/shapes/llama-2-13b --random-weights
"""

from bench.program import arguments_parse, parser_new

BLOCK_SIZE = 16
OVERLOAD = 4


def main() -> None:
    parser = parser_new(__doc__)
    parser.set_defaults(timeout=600)
    parser.add_argument("--input", type=int, default=512)
    parser.add_argument("--output", type=int, default=256)
    parser.add_argument("--fit", type=int, default=32, help="whole requests that the pool holds")
    options, troupe = arguments_parse(parser)
    blocks = options.fit * -(-(options.input + options.output) // BLOCK_SIZE)
    requests = OVERLOAD * options.fit

    def bench(concurrency: int) -> float:
        [report] = troupe.bench(
            input=options.input,
            output=options.output,
            requests=requests,
            concurrency=concurrency,
            max_batch=requests,
            kv_blocks=blocks,
            block_size=BLOCK_SIZE,
        )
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

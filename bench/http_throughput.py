"""Output tokens a second through streams over HTTP, beside `troupe bench` on the same load.

python -m bench.http_throughput qwen2-7b
"""

import asyncio
import random
import statistics
import time

from bench.program import RunError, arguments_parse, config_read, median, parser_new, shape_find
from bench.serving import Body, chunks_parse, serving, stream_open, stream_read


async def rate_measure(port: int, bodies: list[Body]) -> float:
    async def ask(body: Body) -> bytes:
        return await stream_read(await stream_open(port, body))

    start = time.perf_counter()
    responses = await asyncio.gather(*map(ask, bodies))
    seconds = time.perf_counter() - start
    chunks = [chunk for response in responses for chunk in chunks_parse(response)]
    tokens = sum(len(chunk["choices"][0]["token_ids"]) for chunk in chunks)
    if tokens != sum(body["max_tokens"] for body in bodies):
        raise RunError(f"only {tokens} tokens came")
    return tokens / seconds


def main() -> None:
    parser = parser_new(__doc__)
    parser.add_argument("shape", type=shape_find)
    for name, default in {"input": 512, "output": 256, "requests": 256, "runs": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, troupe = arguments_parse(parser)
    load = {name: getattr(options, name) for name in ("input", "output", "requests", "runs")}
    direct = median(troupe.bench_shape(options.shape, **load), "output_tokens_per_s")

    draw = random.Random(0)
    vocabulary = range(config_read(options.shape)["vocab_size"])
    usual = {"max_tokens": options.output, "temperature": 0}
    usual |= {"ignore_eos": True, "return_token_ids": True}

    def run(port: int, count: int) -> float:
        prompts = [draw.choices(vocabulary, k=options.input) for _ in range(count)]
        return asyncio.run(rate_measure(port, [usual | {"prompt": each} for each in prompts]))

    with serving(troupe, options.shape, "--random-weights") as port:
        run(port, 1)  # untimed, as in `troupe bench`
        served = statistics.median(run(port, options.requests) for _ in range(options.runs))
    print(f"troupe bench {direct:.0f} tokens/s, HTTP {served:.0f}: {served / direct:.1%}")


if __name__ == "__main__":
    main()

"""Times one request in transformers, with a static cache and torch.compile, beside Troupe.

python -m bench.peers.transformers_generate qwen2-7b

Compiling the decode step takes a minute or more, so the first token is measured before it.
"""

import time
from functools import partial
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, CompileConfig, StaticCache

from bench.peers.torch_timing import median_s
from bench.program import arguments_parse, median, parser_new, shape_find

# reduce-overhead runs its first call as it is, records the second, and only then replays.
WARM_UP_TOKENS = 8


class Peer:
    def __init__(self, shape: Path, device: str, runs: int) -> None:
        config = AutoConfig.from_pretrained(shape)
        with torch.device(device):
            self.model = AutoModelForCausalLM.from_config(config, dtype=config.dtype).eval()
        self.model.generation_config.eos_token_id = None
        self.runs = runs

    def generate(self, prompt: torch.Tensor, tokens: int, cache: StaticCache | None) -> None:
        options = {"max_new_tokens": tokens, "do_sample": False}
        if cache is not None:
            # A new cache would lie at new addresses, and the CUDA graph be recorded again.
            cache.reset()
            compiling = CompileConfig()
            compiling._compile_all_devices = True  # or a CPU would skip it
            options |= {"past_key_values": cache, "compile_config": compiling}
        output = self.model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)
        if output.shape[1] != prompt.shape[1] + tokens:
            raise RuntimeError(f"transformers stopped short of {tokens} tokens")

    def generate_s(self, input_tokens: int, tokens: int, cache: StaticCache | None) -> float:
        device = self.model.device
        prompt = torch.randint(self.model.config.vocab_size, (1, input_tokens), device=device)
        self.generate(prompt, min(tokens, WARM_UP_TOKENS), cache)
        return median_s(partial(self.generate, prompt, tokens, cache), device, self.runs)

    def first_token_ms(self, input_tokens: int) -> float:
        """transformers never compiles a whole prefill, which is fastest with the default cache."""
        return self.generate_s(input_tokens, 1, None) * 1000

    def decode_tokens_per_s(self, input_tokens: int, tokens: int) -> float:
        """By a difference, since timing each token would make the host wait for it."""
        cache = StaticCache(self.model.config, max_cache_len=input_tokens + tokens)
        whole_s = self.generate_s(input_tokens, tokens, cache)
        return (tokens - 1) / (whole_s - self.generate_s(input_tokens, 1, cache))


def main() -> None:
    parser = parser_new(__doc__)
    parser.add_argument("shape", type=shape_find)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--input", type=int, default=512, help="tokens before decode")
    parser.add_argument("--output", type=int, default=256)
    parser.add_argument("--prompt", type=int, default=2048, help="tokens before the first token")
    parser.add_argument("--runs", type=int, default=3)
    options, troupe = arguments_parse(parser)

    # Troupe goes first, and has left the GPU by the time that PyTorch takes its memory.
    devices = "--devices=cpu" if options.device == "cpu" else "--devices=0"
    bench = partial(troupe.bench, options.shape, "--random-weights", devices, runs=options.runs)
    first_ms = median(bench(input=options.prompt, output=1), "first_token_p50_ms")
    decode = median(bench(input=options.input, output=options.output), "decode_tokens_per_s")

    peer = Peer(options.shape, options.device, options.runs)
    print(
        f"{options.shape.name}, first token of {options.prompt}, ms: "
        f"transformers {peer.first_token_ms(options.prompt):.1f}, Troupe {first_ms:.1f}",
        flush=True,
    )
    start_s = time.perf_counter()
    print(
        f"{options.shape.name}, decode at {options.input} in and {options.output} out, tokens/s: "
        f"transformers {peer.decode_tokens_per_s(options.input, options.output):.1f}, "
        f"Troupe {decode:.1f} (compiling and timing took {time.perf_counter() - start_s:.0f} s)"
    )


if __name__ == "__main__":
    main()

"""Times PyTorch's scaled_dot_product_attention at a shape's heads, with each fused back end.

python -m bench.peers.torch_attention llama-2-13b qwen2-7b
"""

import argparse
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from bench.peers.torch_timing import median_s
from bench.program import config_read, shape_find

BACK_ENDS: dict[str, Callable[[], AbstractContextManager[None]]] = {
    "default": nullcontext,
    "flash": partial(sdpa_kernel, SDPBackend.FLASH_ATTENTION),
    "cuDNN": partial(sdpa_kernel, SDPBackend.CUDNN_ATTENTION),
}
RUNS, CALLS = 5, 10


def times_s(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Iterator[tuple[str, float]]:
    """For each back end that takes these tensors."""
    # PyTorch aligns its causal mask at the first key, so a lone query must go without.
    options = {"is_causal": q.shape[2] > 1, "enable_gqa": q.shape[1] != k.shape[1]}
    attend = partial(scaled_dot_product_attention, q, k, v, **options)
    for name, choose in BACK_ENDS.items():
        with choose():
            try:
                attend()  # which also builds cuDNN's plan
            except RuntimeError as error:
                print(f"  {name:8} refused: {str(error).splitlines()[0]}", flush=True)
                continue
            time_s = median_s(attend, q.device, RUNS, CALLS)
        yield name, time_s


def shape_measure(shape: Path, options: argparse.Namespace) -> None:
    config = config_read(shape)
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    head_size, dtype = config["head_dim"], getattr(torch, config["dtype"])

    def random(batch: int, heads: int, tokens: int) -> torch.Tensor:
        return torch.randn(batch, heads, tokens, head_size, dtype=dtype, device=options.device)

    n = options.prefill
    flops = 2 * 2 * heads * head_size * n * n / 2
    print(f"{shape.name}, {heads}/{kv_heads} heads, causal prefill of {n}", flush=True)
    k, v = (random(1, kv_heads, n) for _ in "kv")
    for name, time_s in times_s(random(1, heads, n), k, v):
        print(f"  {name:8} {time_s * 1e6:9.1f} us {flops / time_s / 1e12:8.3g} TFLOP/s", flush=True)

    print(f"{shape.name}, decode of {options.batch} contexts of {options.context}", flush=True)
    k, v = (random(options.batch, kv_heads, options.context) for _ in "kv")
    kv_bytes = k.nbytes + v.nbytes
    for name, time_s in times_s(random(options.batch, heads, 1), k, v):
        print(f"  {name:8} {time_s * 1e6:9.1f} us {kv_bytes / time_s / 1e12:8.3g} TB/s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", type=shape_find, nargs="+")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--prefill", type=int, default=8192, help="tokens")
    parser.add_argument("--batch", type=int, default=64, help="contexts in decode")
    parser.add_argument("--context", type=int, default=2048, help="tokens in each")
    options = parser.parse_args()
    for shape in options.shapes:
        shape_measure(shape, options)


if __name__ == "__main__":
    main()

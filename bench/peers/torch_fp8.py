"""Probes cuBLASLt's FP8 products through PyTorch: their error, their speed, and whether a row's
bits depend on the number of rows.

python -m bench.peers.torch_fp8 qwen2-7b
"""

import argparse
from collections import defaultdict
from functools import partial

import torch

from bench.peers.torch_timing import median_s
from bench.program import config_read, shape_find

FP8, FP8_MAX = torch.float8_e4m3fn, 448
ROW_COUNTS = [1, 2, 8, 16, 32, 64, 128, 256, 512, 1024, 2048]
RUNS, CALLS = 5, 10


def product_probe(outputs: int, inputs: int) -> None:
    one = torch.ones((), device="cuda")
    matrix = (FP8_MAX * (2 * torch.rand(outputs, inputs, device="cuda") - 1)).to(FP8).t()
    rows = (100 * torch.randn(ROW_COUNTS[-1], inputs, device="cuda")).clamp(-FP8_MAX, FP8_MAX)
    rows = rows.to(FP8)
    exact = rows[:1].double() @ matrix.double()
    for is_fast in (False, True):
        multiply = partial(torch._scaled_mm, scale_a=one, scale_b=one, use_fast_accum=is_fast)
        firsts = [multiply(rows[:n], matrix, out_dtype=torch.float32)[:1] for n in ROW_COUNTS]
        alike = defaultdict(list)
        for count, first in zip(ROW_COUNTS, firsts, strict=True):
            alike[first.cpu().numpy().tobytes()].append(count)
        error = (firsts[0] - exact).norm() / exact.norm()
        work = partial(multiply, rows, matrix, out_dtype=torch.bfloat16)
        flops_per_s = 2 * len(rows) * inputs * outputs / median_s(work, one.device, RUNS, CALLS)
        print(
            f"{outputs} x {inputs}, {'fast' if is_fast else 'float32'} sums: error {error:.1e}, "
            f"{flops_per_s / 1e12:.0f} TFLOP/s, row counts that agree {list(alike.values())}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", type=shape_find)
    config = config_read(parser.parse_args().shape)
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 9):
        parser.exit(1, "This needs a GPU with FP8 tensor cores\n")
    torch.manual_seed(0)
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    qkv = (config["num_attention_heads"] + 2 * config["num_key_value_heads"]) * config["head_dim"]
    for outputs, inputs in (qkv, hidden), (2 * mlp, hidden), (hidden, mlp):
        product_probe(outputs, inputs)


if __name__ == "__main__":
    main()

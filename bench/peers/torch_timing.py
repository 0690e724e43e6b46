"""Times PyTorch's work, which on a GPU goes on after the call that asked for it returns."""

import statistics
import time
from collections.abc import Callable

import torch


def median_s(work: Callable[[], object], device: torch.device, runs: int, calls: int = 1) -> float:
    """Of one call. A run makes `calls` back to back, so that their launches overlap the work."""

    def now_s() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    times_s = []
    for _ in range(runs):
        start_s = now_s()
        for _ in range(calls):
            work()
        times_s.append((now_s() - start_s) / calls)
    return statistics.median(times_s)

"""Times `troupe` from its launch to its first token, on a checkpoint that is in the page cache.

python -m bench.start_up llama-2-13b --folder /dev/shm
"""

import json
import re
import select
import signal
import sys
import tempfile
import time
from pathlib import Path
from subprocess import PIPE, Popen

from bench.checkpoint import checkpoint_write
from bench.program import RunError, Troupe, arguments_parse, parser_new, shape_find

REQUEST = {"prompt": "Once upon a time", "max_tokens": 1, "temperature": 0}


def resident_bytes(pid: int) -> tuple[int, int]:
    """In mapped files and beyond them, counted as `troupe bench` counts."""
    resident = beyond = 0
    is_file = False
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        field, value = line.split()[:2]
        if not field.endswith(":"):
            is_file = "/" in line and Path(line[line.index("/") :]).is_file()
        if field == "Rss:":
            resident += int(value) * 1024
        if field == ("Anonymous:" if is_file else "Rss:"):
            beyond += int(value) * 1024
    return resident - beyond, beyond


def memory_text(pid: int) -> str:
    in_files, beyond = resident_bytes(pid)
    text = f"{beyond / 2**20:.0f} MiB of host memory beyond {in_files / 2**20:.0f} of mapped files"
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return f"{text}, {int(peak[1]) / 1024:.0f} in all at the peak" if peak else text


def start_time(troupe: Troupe, model: Path) -> None:
    """`batch` answers a line and waits for the next, which leaves its memory there to be read."""
    command = troupe.command("batch", model)
    start_s = time.perf_counter()
    with Popen(command, stdin=PIPE, stdout=PIPE, text=True) as process:
        assert process.stdin and process.stdout
        try:
            print(json.dumps(REQUEST), file=process.stdin, flush=True)
            if not select.select([process.stdout], [], [], troupe.timeout_s)[0]:
                raise RunError(f"no token came within {troupe.timeout_s:g} s")
            reply = process.stdout.readline()
            elapsed_s = time.perf_counter() - start_s
            if not reply or "error" in json.loads(reply):
                raise RunError(reply or "troupe ended without a reply")
            print(f"First token after {elapsed_s:.2f} s, {memory_text(process.pid)}", flush=True)
        finally:
            process.kill()


def main() -> None:
    parser = parser_new(__doc__)
    parser.add_argument("shape", type=shape_find)
    parser.add_argument("--folder", help="in which to write the checkpoint, for the while")
    parser.add_argument("--runs", type=int, default=3)
    options, troupe = arguments_parse(parser)
    # Unwind, so that `timeout` does not leave tens of gigabytes behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="troupe-", dir=options.folder) as folder:
        start_s = time.perf_counter()
        size = checkpoint_write(options.shape, Path(folder))
        print(f"Wrote {size / 1e9:.2f} GB in {time.perf_counter() - start_s:.1f} s", flush=True)
        for _ in range(options.runs):
            start_time(troupe, Path(folder))


if __name__ == "__main__":
    main()

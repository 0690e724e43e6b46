"""A host that waits for any child, as a supervisor does: reaping_host.py LIBRARY MODEL"""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path


class Options(ctypes.Structure):
    """The front of troupe_options. The library accepts more zeros than it has fields."""

    _fields_ = [
        ("size", ctypes.c_size_t),
        ("model", ctypes.c_char_p),
        ("devices", ctypes.c_char_p),
        ("defaults", ctypes.c_char * 1024),
    ]


def children():
    found = []
    for path in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"\nPPid:\t{os.getpid()}\n" in path.read_text():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


library = ctypes.CDLL(sys.argv[1])
options = Options(ctypes.sizeof(Options), os.fsencode(sys.argv[2]), b"cpu,cpu")
engine = ctypes.c_void_p()
assert library.troupe_open(ctypes.byref(options), ctypes.byref(engine), None) == 0

# The library looks for the same status, and may get it first.
for losses in range(1, 9):
    victim = children()[0]
    os.kill(victim, signal.SIGKILL)
    try:
        has_reaped = os.waitpid(victim, 0)[0] == victim
    except ChildProcessError:
        has_reaped = False
    while library.troupe_stat(engine, b"group_restarts") < losses:
        time.sleep(0.005)
    if has_reaped:
        print("reaped a rank, and the group formed again", file=sys.stderr)
        break

assert library.troupe_health(engine, None) == 0 and len(children()) == 2
library.troupe_close(engine)
assert children() == []

"""The check of the folder order refuses each way of breaking it."""

import subprocess
import sys

import pytest

HEADERS = ["actors/a.h", "cli/c.h", "include/troupe.h", "runtime/r.h", "tests/t.h", "text/t.h"]
HEADERS += ["cli/api/a.h", "cli/base/b.h"]


@pytest.fixture
def check(pytestconfig, tmp_path):
    def run(source, line):
        for name in [*HEADERS, source]:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"#include <stdio.h>\n{line}\n")
        script = pytestconfig.rootpath / "scripts/include_order.py"
        return subprocess.run(
            [sys.executable, script, source], cwd=tmp_path, capture_output=True, text=True
        )

    return run


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("actors/api/x.c", '"text/t.h"'),
        ("model/x.c", '"runtime/r.h"'),
        ("cli/x.c", "<troupe.h>"),
        ("cli/x.c", '"cli/c.h"'),
        ("cli/http/x.c", '"cli/base/b.h"'),
        ("tests/x.c", '"actors/a.h"'),
    ],
)
def test_an_include_that_points_down_passes(check, source, header):
    done = check(source, f"#include {header}")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("source", "line", "message_part"),
    [
        ("runtime/x.c", '#include "actors/a.h"', "runtime/x.c:2: runtime/ may not include from"),
        ("kernels/cuda/x.cu", "#  include <text/t.h>", "from text/"),
        ("model/x.h", '#include "text/t.h"', "from text/"),
        ("cli/x.c", '#include "runtime/r.h"', "from runtime/"),
        ("cli/x.c", '#include "cli/../runtime/r.h"', "from runtime/"),
        ("cli/http/x.c", '#include "cli/api/a.h"', "cli/http/ may not include from cli/api/"),
        ("examples/x.c", '#include "../cli/c.h"', "from cli/"),
        ("actors/x.c", '#include "tests/t.h"', "from tests/"),
        ("include/x.h", '#include "runtime/r.h"', "from runtime/"),
        ("extras/x.c", "", "no place in the order"),
    ],
)
def test_any_other_include_fails(check, source, line, message_part):
    done = check(source, line)
    assert done.returncode == 1
    assert message_part in done.stderr

"""The installed library exports the functions that its headers declare, and no others."""

import re
import subprocess


def test_the_exports_are_the_declared_functions(prefix, libdir):
    headers = "".join(path.read_text() for path in (prefix / "include").glob("*.h"))
    declared = set(re.findall(r"^TROUPE_API [^(]*?(\w+)\(", headers, re.M))
    command = ["nm", "-Dj", "--defined-only", libdir / "libtroupe.so"]
    assert "troupe_open" in declared
    assert set(subprocess.check_output(command, text=True).split()) == declared

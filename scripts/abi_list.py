"""Compares a library and its headers with the list of what earlier releases promised."""

import argparse
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

from elftools.common.exceptions import ELFError

from scripts.abi_facts import AbiError, Facts, facts_read

HEADING = """\
# The binary interface of libtroupe.so.0 on x86-64 and aarch64 Linux. A test fails if any of it
# changes. scripts/abi adds what is new; nothing else should edit this file.
"""
INDENT = "    "


def list_read(path: Path) -> Facts:
    lines = path.read_text().replace("\n" + INDENT, " ").splitlines()
    return dict(line.partition(": ")[::2] for line in lines if line and line[0] != "#")


def list_write(path: Path, facts: Facts) -> None:
    wrapper = textwrap.TextWrapper(width=100, subsequent_indent=INDENT)
    lines = (wrapper.fill(f"{key}: {fact}") + "\n" for key, fact in facts.items())
    path.write_text(HEADING + "".join(lines))


def first_number(fact: str) -> int:
    return int(re.findall(r"\d+", fact)[0])


def breaks(listed: Facts, found: Facts) -> Iterator[str]:
    for key, was in listed.items():
        now = found.get(key)
        if now is None:
            yield f"{key} is gone"
        elif was.endswith("or more") and now.endswith("or more"):
            if first_number(now) < first_number(was):
                yield f"{key} has shrunk to {first_number(now)} bytes"
        elif now != was:
            yield f"{key} was {was}, and is now {now}"
    # An older program's size covers its padding, in which it may have left anything.
    for key, now in found.items():
        if key.startswith("field ") and key not in listed:
            size = listed.get("struct " + key.removeprefix("field ").partition(".")[0])
            if size and first_number(now) < first_number(size):
                yield f"{key} is new, so it must start at offset {first_number(size)} or later"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extend", action="store_true", help="add what is new to the list")
    parser.add_argument("include", type=Path, help="the folder of public headers")
    parser.add_argument("library", type=Path)
    parser.add_argument("list", type=Path)
    given = parser.parse_args()
    try:
        listed, found = list_read(given.list), facts_read(given.include, given.library)
    except (AbiError, ELFError, OSError) as error:
        sys.exit(str(error))
    if broken := list(breaks(listed, found)):
        sys.exit("\n  ".join(["This would break programs built for an earlier release:", *broken]))

    new = len(found.keys() - listed.keys())
    if given.extend:
        list_write(given.list, found)
        print(f"{given.list} has {len(found)} entries, {new} of them new")
    else:
        remark = f", and scripts/abi would add {new}" if new else ""
        print(f"All {len(listed)} entries of {given.list} hold{remark}")


if __name__ == "__main__":
    main()

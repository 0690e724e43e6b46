"""Checks that includes point down the order of folders. Run it from the root, with C files."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder may include its own files and those of later rows, but not its neighbours' in a row.
LIBRARY = [
    ["pipeline"],
    ["engine"],
    ["actors"],
    ["model", "text"],
    ["kernels"],
    ["memory"],
    ["runtime"],
    ["include"],
]
PROGRAMS = ["cli", "examples"]  # they see the library through include/ alone
INLINE_HEADERS = ["runtime/json_repair.h"]  # they link to nothing, so any folder may include them
UNRESTRICTED = ["bench", "tests"]
# The HTTP layer knows no API, so it may include only from these.
HTTP_LAYER = ["cli/http", "cli/settings", "cli/base", "include"]

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def visible_folders(folder: str) -> set[str] | None:
    if folder in PROGRAMS:
        return {folder, "include"}
    for index, row in enumerate(LIBRARY):
        if folder in row:
            return {folder}.union(*LIBRARY[index + 1 :])
    return None


def header_path(source: Path, name: str) -> Path | None:
    """Where the compiler would find an included file; None for a system header."""
    root = Path.cwd()
    for base in (source.parent, root, root / "include"):
        header = (base / name).resolve()
        if header.is_file() and header.is_relative_to(root):
            return header.relative_to(root)
    return None


def violations(source: Path) -> Iterator[str]:
    folder = source.parts[0]
    if folder in UNRESTRICTED:
        return
    visible = visible_folders(folder)
    if visible is None:
        yield f"{source}: {folder}/ has no place in the order: add it to scripts/include_order.py"
        return
    for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), start=1):
        include = INCLUDE.match(line)
        header = header_path(source, include[1]) if include else None
        if header is None or str(header) in INLINE_HEADERS:
            continue
        if header.parts[0] not in visible:
            yield f"{source}:{number}: {folder}/ may not include from {header.parts[0]}/"
        elif source.is_relative_to("cli/http") and not any(map(header.is_relative_to, HTTP_LAYER)):
            yield f"{source}:{number}: cli/http/ may not include from {header.parent}/"


def main() -> None:
    found = [violation for name in sys.argv[1:] for violation in violations(Path(name))]
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()

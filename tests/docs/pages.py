"""The manual, parsed: each page's code, links and anchors."""

import re
import subprocess
from collections import Counter
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.conftest import ROOT


@dataclass
class Command:
    text: str
    shown: str = ""  # the output that the page shows for it


@dataclass
class Block:
    line: int
    language: str
    text: str

    def commands(self):
        """Of a `sh` block, or of a `console` one, where they follow `$ `."""
        commands, pending = [], ""
        for line in self.text.splitlines(keepends=True):
            if self.language == "console" and not pending:
                if not line.startswith("$ "):
                    commands[-1].shown += line
                    continue
                line = line[2:]
            pending += line
            if is_whole(pending):
                if not re.fullmatch(r"\s*(#.*)?\s*", pending):
                    commands.append(Command(pending.strip()))
                pending = ""
        assert not pending, f"the shell cannot parse this:\n{pending}"
        return commands


def is_whole(script):
    check = subprocess.run(["bash", "-n"], input=script.encode(), capture_output=True)
    return not (script.endswith("\\\n") or check.returncode or check.stderr)


class Page:
    def __init__(self, path):
        self.path = path
        self.name = path.name
        tokens = MarkdownIt().enable("table").parse(path.read_text())
        inline = [child for token in tokens for child in token.children or []]
        self.blocks = [
            Block(token.map[0] + 1, token.info, token.content)
            for token in tokens
            if token.type in ("fence", "code_block")
        ]
        self.spans = [token.content for token in inline if token.type == "code_inline"]
        self.links = [
            token.attrs.get("href") or token.attrs["src"]
            for token in inline
            if token.type in ("link_open", "image")
        ]
        titles = [tokens[i + 1] for i, token in enumerate(tokens) if token.type == "heading_open"]
        self.anchors = set(anchors("".join(part.content for part in t.children) for t in titles))


def anchors(titles):
    """As GitHub makes them."""
    seen = Counter()
    for title in titles:
        anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


PAGES = [
    Page(path) for path in (*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md")))
]

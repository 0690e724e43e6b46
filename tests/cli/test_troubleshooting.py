"""The troubleshooting page quotes only what Troupe says."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDERS = ("actors", "cli", "engine", "kernels", "memory", "model", "pipeline", "runtime", "text")


def test_every_quoted_message_is_in_the_source():
    source = "".join(path.read_text() for name in FOLDERS for path in (ROOT / name).rglob("*.[ch]"))
    literals = re.sub(r'"[\s\\]+"', "", source)
    symptoms = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    quotes = re.findall(r"`(.*?)`", "\n".join(symptoms))
    assert len(quotes) > 20
    assert [part for quote in quotes for part in quote.split("…") if part not in literals] == []

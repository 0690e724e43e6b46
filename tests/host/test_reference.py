"""docs/api.md keeps up with the header."""

import re

from tests.conftest import ROOT

HEADER = re.sub(r"/\*.*?\*/", "", (ROOT / "include/troupe.h").read_text(), flags=re.DOTALL)
QUOTED = set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text()))


def test_it_names_every_call_constant_struct_and_field():
    calls = re.findall(r"^TROUPE_API .*?(troupe_\w+)\(", HEADER, re.MULTILINE)
    constants = set(re.findall(r"\bTROUPE_\w+", HEADER)) - {"TROUPE_H", "TROUPE_API"}
    structs = dict(re.findall(r"typedef struct (\w+) \{(.*?)\}", HEADER, re.DOTALL))
    fields = re.findall(r"(\w+)(?:\)\(.*)?;", "".join(structs.values()))
    assert "troupe_open" in calls and {"release", "kv_dtype"} <= set(fields)
    assert not {*calls, *constants, *structs, *fields} - QUOTED


def test_it_names_nothing_that_the_header_lacks():
    named = {name for name in QUOTED if name.lower().startswith("troupe_")}
    assert named and not named - set(re.findall(r"\w+", HEADER))

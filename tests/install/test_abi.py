"""The library keeps the binary interface that is listed, and the check of that can fail."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LIST = ROOT / "packaging/abi.txt"
HEADER = """
#define TROUPE_API __attribute__((visibility("default")))
#define TROUPE_MOST 8
typedef enum troupe_kind { TROUPE_A, TROUPE_B } troupe_kind;
typedef void troupe_fn(int level);
/* Fixed. */
typedef struct troupe_pair { int key; float value; } troupe_pair;
typedef struct troupe_wish { unsigned long size; int low; int high; char flag; } troupe_wish;
TROUPE_API int troupe_ask(const troupe_wish *wish);
"""


def abi_list(*arguments):
    command = [sys.executable, "-m", "scripts.abi_list", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def library_make(path, *functions):
    source = "".join(f"void {name}(void) {{}}\n" for name in functions)
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", path], input=source, text=True, check=True)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    (folder / "toy.h").write_text(HEADER)
    (folder / "list").touch()
    library_make(folder / "library", "troupe_ask")
    assert abi_list("--extend", folder, folder / "library", folder / "list")[0] == 0
    return folder


@pytest.fixture
def toy(released, tmp_path):
    """The arguments that check a copy of a toy library, which is in tmp_path."""
    shutil.copytree(released, tmp_path, dirs_exist_ok=True)
    return tmp_path, tmp_path / "library", tmp_path / "list"


def test_the_installed_library_keeps_every_listed_promise(prefix, libdir):
    assert "\nfunction troupe_open: " in LIST.read_text()
    status, said = abi_list(prefix / "include", libdir / "libtroupe.so", LIST)
    assert status == 0, said


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("int low; int high;", "int high; int low;", "troupe_wish.low was at 8, int, and is now"),
        ("int low;", "float low;", "troupe_wish.low was at 8, int, and is now at 8, float"),
        ("char flag;", "", "struct troupe_wish has shrunk to 16 bytes"),
        ("char flag;", "char flag; int more;", "more is new, so it must start at offset 24"),
        ("float value;", "float value; int more;", "struct troupe_pair was 8 bytes, and is now 12"),
        ("/* Fixed. */", "", "struct troupe_pair was 8 bytes, and is now 8 bytes or more"),
        ("TROUPE_A,", "TROUPE_A, TROUPE_NEW,", "TROUPE_B was 1, and is now 2"),
        ("*wish)", "*wish, int more)", "function troupe_ask was int (const troupe_wish *), and"),
        ("int level", "long level", "typedef troupe_fn was void (int), and"),
        ("#define TROUPE_MOST 8", "", "constant TROUPE_MOST is gone"),
        ("troupe_ask", "troupe_tell", "troupe_tell is declared, but not exported"),
        ("TROUPE_API int", "int", "troupe_ask is exported, but not declared"),
    ],
)
def test_a_break_fails_and_cannot_be_written_into_the_list(toy, released, old, new, words):
    (toy[0] / "toy.h").write_text(HEADER.replace(old, new))
    status, said = abi_list("--extend", *toy)
    assert status == 1 and words in said
    assert toy[2].read_text() == (released / "list").read_text()


def test_additions_pass_and_bind_once_they_are_listed(toy):
    grown = HEADER.replace("char flag;", "char flag; long more;").replace("_B }", "_B, TROUPE_C }")
    (toy[0] / "toy.h").write_text(grown)
    (toy[0] / "toy_extra.h").write_text("TROUPE_API void troupe_extra(void);\n")
    library_make(toy[1], "troupe_ask", "troupe_extra")
    status, said = abi_list(*toy)
    assert status == 0 and "would add 3" in said
    assert abi_list("--extend", *toy)[0] == 0

    (toy[0] / "toy_extra.h").unlink()
    library_make(toy[1], "troupe_ask")
    status, said = abi_list(*toy)
    assert status == 1 and "function troupe_extra is gone" in said

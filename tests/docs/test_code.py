"""Every page's blocks are run in order, as a reader would, and print what the page shows.
With -rP, each test lists what became of each block. test_references.py checks the names in all of
them, which is what can be checked of those that are excused."""

import re
import shlex

import pytest

from tests.conftest import ROOT
from tests.docs import rules
from tests.docs.pages import PAGES, Block

COMPILE = "cc -std=gnu11 -Wall -Wextra -Werror -Iinclude block.c"


def output_matches(shown, printed):
    """`...` stands for anything. Spacing does not count."""
    parts = ("".join(part.split()) for part in shown.split("..."))
    return re.fullmatch(".*".join(map(re.escape, parts)), "".join(printed.split())) is not None


def servers_stop(desk):
    # A launcher reports the signal, whatever its ranks make of it.
    is_launched = any("mpirun" in process.args[-1] for process in desk.running)
    assert not any(desk.stop()) or is_launched, desk.log()


def command_run(desk, command, following):
    text = desk.adapt(command.text)
    if re.match(rules.SERVER, command.text):
        servers_stop(desk)
    elif not re.match(rules.WORKER, command.text):
        printed = desk.run(text)
        assert not command.shown or output_matches(command.shown, printed), printed
        return
    desk.start(text)
    if not re.match(rules.WORKER, following):
        desk.await_server()


def excused_check(desk, text):
    if call := re.search(r"(?:^|[ /])(troupe [a-z][^|<>#]*)", text):
        # The program reads every flag's value before it prints its help.
        desk.run(shlex.join([*shlex.split(call[1].replace("\\\n", "")), "--help"]))
    for pattern, stand_in in rules.STAND_INS.items():
        if re.match(pattern, text):
            desk.run(stand_in)


def shell_check(desk, block):
    commands = block.commands()
    outcomes = []
    for command, following in zip(commands, [c.text for c in commands[1:]] + [""], strict=True):
        reason = rules.excuse(command.text)
        outcomes.append(reason or "run")
        if not reason:
            command_run(desk, command, following)
        else:
            excused_check(desk, command.text)
    return ", ".join(outcomes)


def c_check(desk, block):
    """A block is a program that takes a model's folder, or whole functions."""
    (desk.folder / "block.c").write_text(block.text)
    if "int main(" in block.text:
        desk.run(f'{COMPILE} -Lbuild -ltroupe -Wl,-rpath,"$PWD/build" -o block')
        assert desk.run("./block MODEL"), "it printed nothing"
        return "run"
    desk.run(f"{COMPILE} -include troupe.h -Wno-unused-function -fsyntax-only")
    return "compiled"


def cmake_check(desk, block):
    """A block is the end of a project that has `hello.c` as its target `hello`."""
    project = desk.home / "project"
    project.mkdir(exist_ok=True)
    start = "cmake_minimum_required(VERSION 3.22)\nproject(hello C)\n"
    target = f'add_executable(hello "{ROOT}/examples/hello.c")\n'
    (project / "CMakeLists.txt").write_text(start + target + block.text)
    desk.run("cmake -S ~/project -B ~/project -DCMAKE_PREFIX_PATH=$HOME/.local")
    desk.run("cmake --build ~/project && ~/project/hello MODEL")
    return "run"


def python_check(desk, block):
    (desk.folder / "block.py").write_text(desk.adapt(block.text))
    assert desk.run("python3 block.py"), "it printed nothing"
    return "run"


CHECKS = {
    "sh": shell_check,
    "console": shell_check,
    "c": c_check,
    "cmake": cmake_check,
    "python": python_check,
    "text": lambda desk, block: "not code",
}


@pytest.mark.parametrize("page", [page for page in PAGES if page.blocks], ids=lambda p: p.name)
def test_the_page_works_as_written(page, desk):
    for block in page.blocks:
        print(f"{page.name}:{block.line}", block.language, end=": ")
        assert block.language in CHECKS, f"mark the block as one of {list(CHECKS)}"
        print(CHECKS[block.language](desk, block))
    servers_stop(desk)


def test_every_excuse_is_in_use():
    blocks = [b for page in PAGES for b in page.blocks if b.language in ("sh", "console")]
    lines = [line.removeprefix("$ ") for block in blocks for line in block.text.splitlines()]
    assert [rule for rule in rules.EXCUSED if not any(re.match(rule, line) for line in lines)] == []


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("sh", "frobnicate now\n", "neither run nor excused"),
        ("sh", "troupe run MODEL Hi --max-token 1 | cat\n", "nearest is --max-tokens"),
        ("sh", "troupe serve MODEL --dtype int3\n", "dtype"),
        ("sh", "troupe serve MODEL\ncurl localhost:8000/v2\n", "404"),
        ("sh", "srun troupe batch MODEL --kv-memory lots\n", "expected a size"),
        ("sh", "echo 'open\n", "cannot parse"),
        ("console", "$ echo one two\none ... three\n", "one two"),
        ("c", "void f(void) { troupe_shut(0); }\n", "troupe_shut"),
    ],
)
def test_a_wrong_block_is_caught(desk, language, text, complaint):
    with pytest.raises(AssertionError, match=complaint):
        CHECKS[language](desk, Block(1, language, text))

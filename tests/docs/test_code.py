"""Every page's blocks are run in order, as a reader would, and print what the page shows.
With -rP, each test lists what became of each block. test_references.py checks the names in all of
them, which is what can be checked of those that are not run."""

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


def servers_stop(shell):
    # A launcher reports the signal, whatever its ranks make of it.
    is_launched = any("mpirun" in process.args[-1] for process in shell.running)
    assert not any(shell.stop()) or is_launched, shell.log()


def command_run(shell, command, following):
    text = shell.adapt(command.text)
    if re.match(rules.SERVER, command.text):
        servers_stop(shell)
    elif not re.match(rules.WORKER, command.text):
        printed = shell.run(text)
        assert not command.shown or output_matches(command.shown, printed), printed
        return
    shell.start(text)
    if not re.match(rules.WORKER, following):
        shell.await_server()


def unrun_check(shell, text):
    if call := re.search(r"(?:^|[ /])(troupe [a-z][^|<>#]*)", text):
        # The program reads every flag's value before it prints its help.
        shell.run(shlex.join([*shlex.split(call[1].replace("\\\n", "")), "--help"]))
    for pattern, substitute in rules.SUBSTITUTES.items():
        if re.match(pattern, text):
            shell.run(substitute)


def commands_check(shell, block):
    commands = block.commands()
    outcomes = []
    for command, following in zip(commands, [c.text for c in commands[1:]] + [""], strict=True):
        reason = rules.reason_not_to_run(command.text)
        outcomes.append(reason or "run")
        if not reason:
            command_run(shell, command, following)
        else:
            unrun_check(shell, command.text)
    return ", ".join(outcomes)


def c_check(shell, block):
    """A block is a program that takes a model's folder, or whole functions."""
    (shell.folder / "block.c").write_text(block.text)
    if "int main(" in block.text:
        shell.run(f'{COMPILE} -Lbuild -ltroupe -Wl,-rpath,"$PWD/build" -o block')
        assert shell.run("./block MODEL"), "it printed nothing"
        return "run"
    shell.run(f"{COMPILE} -include troupe.h -Wno-unused-function -fsyntax-only")
    return "compiled"


def cmake_check(shell, block):
    """A block is the end of a project that has `hello.c` as its target `hello`."""
    project = shell.home / "project"
    project.mkdir(exist_ok=True)
    start = "cmake_minimum_required(VERSION 3.22)\nproject(hello C)\n"
    target = f'add_executable(hello "{ROOT}/examples/hello.c")\n'
    (project / "CMakeLists.txt").write_text(start + target + block.text)
    shell.run("cmake -S ~/project -B ~/project -DCMAKE_PREFIX_PATH=$HOME/.local")
    shell.run("cmake --build ~/project && ~/project/hello MODEL")
    return "run"


def python_check(shell, block):
    (shell.folder / "block.py").write_text(shell.adapt(block.text))
    assert shell.run("python3 block.py"), "it printed nothing"
    return "run"


CHECKS = {
    "sh": commands_check,
    "console": commands_check,
    "c": c_check,
    "cmake": cmake_check,
    "python": python_check,
    "text": lambda shell, block: "not code",
}


@pytest.mark.parametrize("page", [page for page in PAGES if page.blocks], ids=lambda p: p.name)
def test_the_page_works_as_written(page, shell):
    for block in page.blocks:
        print(f"{page.name}:{block.line}", block.language, end=": ")
        assert block.language in CHECKS, f"mark the block as one of {list(CHECKS)}"
        print(CHECKS[block.language](shell, block))
    servers_stop(shell)


def test_every_reason_not_to_run_is_in_use():
    blocks = [b for page in PAGES for b in page.blocks if b.language in ("sh", "console")]
    lines = [line.removeprefix("$ ") for block in blocks for line in block.text.splitlines()]
    assert [rule for rule in rules.NOT_RUN if not any(re.match(rule, line) for line in lines)] == []


@pytest.mark.parametrize(
    ("language", "text", "message_part"),
    [
        ("sh", "frobnicate now\n", "in neither list"),
        ("sh", "troupe run MODEL Hi --max-token 1 | cat\n", "nearest is --max-tokens"),
        ("sh", "troupe serve MODEL --dtype int3\n", "dtype"),
        ("sh", "troupe serve MODEL\ncurl localhost:8000/v2\n", "404"),
        ("sh", "srun troupe batch MODEL --kv-memory lots\n", "expected a size"),
        ("sh", "echo 'open\n", "cannot parse"),
        ("console", "$ echo one two\none ... three\n", "one two"),
        ("c", "void f(void) { troupe_shut(0); }\n", "troupe_shut"),
    ],
)
def test_a_wrong_block_is_caught(shell, language, text, message_part):
    with pytest.raises(AssertionError, match=message_part):
        CHECKS[language](shell, Block(1, language, text))

"""Whatever the manual names exists: pages, anchors, files, commands, flags, options and calls."""

import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.conftest import ROOT
from tests.docs.pages import PAGES

BY_PATH = {page.path: page for page in PAGES}
README = BY_PATH[ROOT / "README.md"]
FOLDERS = (
    "actors|bench|cli|cmake|docs|engine|examples|include|kernels|memory|model|pipeline|runtime"
    "|scripts|tests|text"
)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def sources(*patterns):
    return "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))


def code_of(page):
    """Each span, and each line of a block of commands."""
    blocks = (block.text for block in page.blocks if block.language in ("sh", "console"))
    return page.spans + "".join(blocks).replace("\\\n", "").splitlines()


def found(page, pattern):
    return [match for code in code_of(page) for match in re.findall(pattern, code)]


def flags_in(text):
    return set(re.findall(r"(?<!\S)--[a-z][\w-]*", text))


def link_is_broken(page, link):
    """The test stays off the network, so an outside address need only be well formed."""
    parts = urlsplit(link)
    if parts.scheme:
        return parts.scheme != "https" or not parts.netloc
    target = (page.path.parent / unquote(parts.path)).resolve() if parts.path else page.path
    if parts.fragment:
        return target not in BY_PATH or unquote(parts.fragment) not in BY_PATH[target].anchors
    return not (target.exists() and target.is_relative_to(ROOT))


@each_page
def test_links_lead_somewhere(page):
    assert [link for link in page.links if link_is_broken(page, link)] == []


def test_a_broken_link_is_caught():
    links = ["docs/cli.md#serve", "docs/cli.md#absent", "docs/absent.md", "#absent", "#limits"]
    assert [link_is_broken(README, link) for link in links] == [False, True, True, True, False]


def test_the_readme_leads_to_every_page_and_the_manual_to_every_example():
    pages = {str(page.path.relative_to(ROOT)) for page in PAGES if page is not README}
    assert pages - {urlsplit(link).path for link in README.links} == set()
    linked = {(page.path.parent / link).resolve() for page in PAGES for link in page.links}
    examples = {path for path in ROOT.glob("examples/**/*.*") if path.suffix != ".pyc"}
    assert examples - linked == set()


@each_page
def test_files_and_programs_exist(page, build_dir):
    paths = found(page, rf"(?<![\w/.-])((?:{FOLDERS})/[a-z0-9_./*-]*)(?![\w/])")
    paths += [f"{name.replace('.', '/')}.py" for name in found(page, r"python3? -m (bench\S+)")]
    assert [path for path in paths if not any(ROOT.glob(path))] == []
    programs = set(found(page, r"(?<![\w/])build/([a-z_]+)(?![\w./-])")) - {"packages"}
    targets = {folder.stem for folder in build_dir.glob("CMakeFiles/*.dir")}
    # Without nvcc, those for the GPU are no targets.
    assert programs - targets <= set(re.findall(r"\w*cuda\w*", sources("cmake/*.cmake")))


@each_page
def test_flags_belong_to_their_commands(page, flags_of):
    aliases = sources("cli/settings/vllm_flags.c") if page.name == "switching.md" else ""
    for command, rest in found(page, r"(?:^|[ /(])(?:troupe|scripts/run) ([a-z]+)([^|#)]*)"):
        assert command in flags_of() | {"help"}, command
        assert flags_in(rest) <= flags_of(command) | flags_in(aliases.replace('"', " ")), (
            command + rest
        )
    for script, rest in found(page, r"python3? (?:-m )?(bench[\w./]+)([^|#]*)"):
        source = sources(script.removesuffix(".py").replace(".", "/") + ".py")
        own = set(re.findall(r'"(--[\w-]+)"', source + sources("bench/program.py")))
        # What a script does not know, it passes on to the program.
        assert flags_in(rest) <= own | flags_of("bench"), script + rest


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.name != "switching.md"], ids=lambda p: p.name
)
def test_a_flag_by_itself_is_one_of_ours_or_a_launchers(page, flags_of):
    """The page on switching is about other programs' flags."""
    known = {"--bind-to", "--cpus-per-task", "--kill-on-bad-exit"}
    known = known.union(*map(flags_of, flags_of()))
    known |= set(re.findall(r'"(--[\w-]+)"', sources("bench/**/*.py", "cli/main.c")))
    assert flags_in(" ".join(span for span in page.spans if span.startswith("--"))) <= known


@each_page
def test_calls_constants_and_variables_exist(page):
    names = set(found(page, r"(?:\b|(?<=-D))(?:troupe|TROUPE)_\w*[a-zA-Z0-9]\b"))
    code = sources("include/*", "CMakeLists.txt", "cmake/*", "cli/**/*.c", "tests/**/conftest.py")
    code += sources("scripts/*.sh", "scripts/check-gpu", "tests/text/*.py", "tests/oracle/*.py")
    assert names - set(re.findall(r"\w+", code)) == set()

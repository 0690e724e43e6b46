"""The installed man page and completions know what --help does. Real shells complete the lines."""

import os
import re
import shutil
import subprocess

import pytest

# Each prints the completions of the line in $1, from the scripts under the prefix in $2.
BASH = """
source "$2/share/bash-completion/completions/troupe.bash"
compopt() { compgen -f -- "${COMP_WORDS[-1]}"; }
read -ra COMP_WORDS <<<"${1//=/ = }"
[[ $1 != *" " ]] || COMP_WORDS+=("")
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_troupe troupe "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
printf '%s\\n' "${COMPREPLY[@]}"
"""
FISH = """
source $argv[2]/share/fish/vendor_completions.d/troupe.fish
complete --do-complete $argv[1] | string replace -r '^(?:--[\\w-]+=)?(\\S*).*' '$1'; true
"""
# Zsh completes only on a terminal, so an inner one is typed at, and notes each match in a file.
ZSH = """
zmodload zsh/zpty
found=$(mktemp)
zpty inner zsh -f -i
zpty -w inner "fpath=($2/share/zsh/site-functions \\$fpath); autoload compinit; compinit -uD"
zpty -w inner 'compadd() {
    if (( ${@[(I)-[ODA]]} )); then builtin compadd "$@"; return; fi
    local -a m; builtin compadd -O m "$@"; print -rl -- $m >>'$found'; builtin compadd "$@" }'
zpty -w inner 'finish() { print FINI""SHED }; comppostfuncs=(finish)'
zpty -n -w inner "$1"$'\\t'
zpty -r inner seen '*FINISHED*'
zpty -d inner
cat $found; rm $found
"""


def output(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


@pytest.fixture(scope="module")
def helps(prefix):
    """The flags of each command."""
    troupe = prefix / "bin/troupe"
    commands = re.findall(r"^  (\w+) \[MODEL\]", output(troupe, "--help"), re.M)
    assert len(commands) >= 8
    flag = re.compile(r"^  (?:-\w, )?(--[\w-]+)", re.M)
    return {name: set(flag.findall(output(troupe, name, "--help"))) for name in commands}


@pytest.fixture(params=["bash", "zsh", "fish"])
def complete(request, prefix, tmp_path):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    command = {
        "bash": ["bash", "-c", BASH, "bash"],
        "zsh": ["zsh", "-fc", ZSH, "zsh"],
        "fish": ["fish", "--no-config", "-c", FISH],
    }[request.param]
    variables = os.environ | {"HOME": str(tmp_path), "TERM": "dumb"}
    variables["PATH"] = f"{prefix}/bin:{variables['PATH']}"
    return lambda line: set(output(*command, line, prefix, cwd=tmp_path, env=variables).split())


def test_a_shell_completes_each_command_and_just_its_flags(complete, helps):
    assert complete("troupe ") == set(helps)
    for command, flags in helps.items():
        assert complete(f"troupe {command} --") == flags


def test_a_shell_completes_values(complete, tmp_path):
    (tmp_path / "settings.json").touch()
    assert complete("troupe run --collective ") == {"auto", "nccl", "host"}
    assert complete("troupe run --dtype=bf") == {"bfloat16"}
    assert complete("troupe run --config sett") == {"settings.json"}
    assert complete("troupe run --seed ") == set()


def test_the_man_page_is_sound_and_has_every_command_and_flag(prefix, helps):
    page = prefix / "share/man/man1/troupe.1"
    lint = subprocess.run(["mandoc", "-Tlint", "-Wwarning", page], capture_output=True, text=True)
    # A date would make each build differ.
    assert [line for line in lint.stdout.splitlines() if "missing date" not in line] == []
    text = re.sub(".\b", "", output("mandoc", "-Tascii", page))
    assert re.findall(r"^ +troupe (\w+) \[MODEL\]", text, re.M) == list(helps)
    assert set(re.findall(r"^ {7}(?:-\w, )?(--[\w-]+)", text, re.M)) >= set().union(*helps.values())


@pytest.mark.parametrize("arguments", [[], ["csh"], ["man", "bash"]])
def test_anything_else_to_generate_is_bad_usage(troupe, arguments):
    done = subprocess.run([troupe, "--generate", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "one of man, bash, zsh and fish" in done.stderr

"""Flags, help and config files."""

import json
import re
from pathlib import Path

import pytest

COMMANDS = ["run", "serve", "batch", "tokenize", "worker", "doctor", "pull", "bench"]
MANUAL = Path(__file__).parents[2] / "docs" / "cli.md"


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text))


def test_help_lists_every_command_and_the_manual_every_flag(cli):
    assert all(f"\n  {command} " in cli("--help").stdout for command in COMMANDS)
    helps = "".join(cli(command, "--help").stdout for command in COMMANDS)
    assert flags_in(helps) == flags_in(MANUAL.read_text())
    assert max(map(len, helps.splitlines())) <= 100


@pytest.mark.parametrize("arguments", [["--version"], ["run", "--version"]])
def test_version(cli, arguments):
    assert re.fullmatch(r"troupe \d+\.\d+\.\d+\n", cli(*arguments).stdout)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "Usage"),
        ("rnu", 'nearest is "run"'),
        ("run --max-token 5", "nearest is --max-tokens"),
        ("run --temp=1", "nearest is --temperature"),
        ("run --sede 1", "nearest is --seed"),
        ("serve --trust-proxy-headers", "unknown flag --trust-proxy-headers. See `troupe serve"),
        ("serve --model-class x", "unknown flag --model-class. See"),
        ("compile", 'unknown command "compile". See'),
        ("batch --device cpu", "nearest is --devices"),
        ("batch --raw", "--raw is not a flag of `troupe batch`"),
        ("run --seed", "--seed needs a value"),
        ("run --system --raw", "--system needs a value"),
        ("run --seed 18446744073709551616", "64 bits"),
        ("run --max-tokens 0", "--max-tokens: expected a whole number from 1"),
        ("run --max-tokens 1.000", "--max-tokens"),
        ("run --max-batch -1", "--max-batch"),
        ("run --temperature nan", "--temperature"),
        ("run --top-p 0,9", "--top-p"),
        ("run --kv-memory 8GG", "512M or 8GiB"),
        ("run --raw=no", "true or false"),
        ("run --raw --system x", "--system needs the chat template"),
        ("run model two words", 'unexpected argument "words"'),
        ("run model", "stdin is empty"),
    ],
)
def test_bad_usage_is_named_and_exits_2(cli, line, words):
    done = cli(*line.split(), status=2)
    assert words in done.stderr
    assert not done.stdout


def test_a_value_that_the_library_refuses_is_bad_usage_too(cli, model):
    assert "dtype" in cli("batch", model, "--dtype", "int3", status=2).stderr


def test_sizes_have_units(cli, model):
    def context(size):
        return re.search(r"context\D*(\d+)", cli("batch", model, "--kv-memory", size).stderr)[1]

    assert context("1M") == context("1MiB") == context("1024k") == context(1 << 20)
    assert context("1MB") == context(10**6) != context("1M")
    assert context("0.5m") == context("512 KiB")


def test_a_config_file_sets_flags_and_the_command_line_wins(cli, model, tmp_path):
    settings = {"model": str(model), "max_tokens": 9, "temperature": 0.7, "seed": 2**64 - 1}
    settings |= {"raw": True, "stop": ["zzz"], "kv-memory": "1M", "system": None, "devices": 7}
    text = "\ufeff" + json.dumps(settings, indent=2).replace("\n", "\r\n")
    (tmp_path / "c.json").write_bytes(text.encode())
    flags = ["--raw", "--temperature", 0.7, "--seed", 2**64 - 1, "--max-tokens"]
    long, short = (cli("run", model, "Hi", *flags, count).stdout for count in (9, 3))
    assert long != short
    assert cli("run", "--config", "c.json", stdin="Hi").stdout == long
    assert cli("run", "--max-tokens=3", "--config", "c.json", stdin="Hi").stdout == short


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b'{"max_contxt": 8}', 'unknown key "max_contxt". The nearest is "max-context"'),
        (b'{"max_loras": 8}', 'unknown key "max_loras". See'),
        (b'{"max_batch": 1, "max-batch": 2}', "set twice"),
        (b'{"max_batch": 1, "max_batch": 2}', "duplicate"),
        (b'{"max_batch": 1.5}', '"max_batch": expected a whole number'),
        (b'{"no_prefix_cache": 1}', "true or false"),
        (b'{"dtype": ["half"]}', "expected a string"),
        (b'{"config": "other.json"}', "command line"),
        (b'{\n"max_batch": 1,\n}', "line 3"),
        (b"[]", "JSON object"),
        ("{}".encode("utf-16-le"), "UTF-16"),
    ],
)
def test_a_bad_config_file_is_named_and_exits_2(cli, tmp_path, text, words):
    (tmp_path / "c.json").write_bytes(text)
    message = cli("batch", "--config", "c.json", status=2).stderr
    assert "c.json" in message
    assert words in message


def test_a_key_for_another_command_is_not_passed_over_in_silence(cli, model, tmp_path):
    (tmp_path / "c.json").write_text('{"port": 0}')
    assert '"port" has no effect' in cli("batch", model, "--config", "c.json").stderr


def test_start_up_is_one_line_unless_quiet(cli, model):
    [line] = [line for line in cli("batch", model).stderr.splitlines() if "%" not in line]
    assert "float32" in line
    assert cli("batch", model, "-q").stderr == ""

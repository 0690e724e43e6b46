"""vLLM's flags mean what Troupe's own do, or say why they have nothing to set."""

import json
import re
import shlex

import pytest

from tests.conftest import ROOT

SWITCHING = (ROOT / "docs/switching.md").read_text()


@pytest.fixture
def spell(cli, model, tmp_path):
    """spell(line) gives the flags of the command that doctor plans, which are all Troupe's own."""
    (tmp_path / "hosts").write_text("a slots=2")

    def plan(line):
        arguments = [model, "--json", "--hostfile", "hosts", "--device-memory", "80G"]
        done = cli("doctor", *arguments, *shlex.split(line))
        return json.loads(done.stdout)["hosts"][0]["commands"][0], done.stderr.splitlines()

    return plan


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--max-model-len 8k --max_num_seqs=9", "--max-context 8000 --max-batch 9"),
        (
            "--max-model-len 8K --max-num-batched-tokens 1.5k",
            "--max-context 8192 --step-tokens 1500",
        ),
        ("-tp 1 -dp 2 --gpu-memory-utilization .5", "--replicas 2 --memory-fraction 0.5"),
        ("--kv-cache-memory-bytes 1g --swap-space 0.5", "--kv-memory 1GB --swap-memory 512M"),
        ("--num-gpu-blocks-override 900 --load-format dummy", "--kv-blocks 900 --random-weights"),
        ("--quantization fp8 --kv-cache-dtype fp8_e4m3", "--quantize fp8 --kv-dtype fp8"),
        ("--no-enable-prefix-caching", "--no-prefix-cache"),
        ("--no-prefix-cache --enable-prefix-caching", ""),
        ("""-sc '{"method": "ngram", "num_speculative_tokens": 3}'""", "--speculate 3"),
        ("""--default-chat-template-kwargs '{"a": 1}'""", """--template-vars '{"a": 1}'"""),
        (
            """--hf-overrides '{"a": 1}' --rope-theta 5e5 --rope-scaling null""",
            """--model-config '{"a": 1, "rope_theta": 5e5, "rope_scaling": null}'""",
        ),
    ],
)
def test_an_alias_sets_our_flag(spell, theirs, ours):
    assert spell(theirs) == spell(ours)
    assert (spell(theirs) == spell("")) == (not ours)


def test_a_flag_with_nothing_to_set_gets_one_line(spell):
    given = [
        "--trust-remote-code",
        "--no-enable-chunked-prefill",
        "--tool-call-parser hermes",
        "--cudagraph-capture-sizes 1 2 4",
        "--quantization awq_marlin",
        "--quantization None",
        "--max-model-len -1",
        "--limit-mm-per-prompt.image 0",
        "-cc.mode=3",
        "-pp 1",
        "--seed 0",
        "--no-enable-lora",
        """--speculative-config '{"method": "eagle3"}'""",
    ]
    command, lines = spell(" ".join(given))
    assert command == spell("")[0]
    assert len(lines) == len(given)
    for flag, line in zip(given, lines, strict=True):
        assert re.search(re.escape(re.split("[ =]", flag)[0]) + r".* has no effect: \w", line)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("serve -pp 2", "-pp 2 is not supported"),
        ("serve --enable-lora", "--enable-lora is not supported"),
        ("serve --task embed", "--task embed is not supported"),
        (
            "serve --load-format gguf",
            '--load-format: Troupe reads safetensors files, and not "gguf"',
        ),
        ("serve --max-model-len 8kk", "--max-model-len: expected a whole number"),
        ("serve --max-model-len --enforce-eager", "--max-model-len needs a value"),
        ("serve --hf-overrides []", "--hf-overrides: .*object"),
        ("serve --hf-overrides.rope_theta 5", "one JSON object"),
        ("serve --ssl-cert-reqs 2", "needs the authorities"),
        ("serve --ssl-cert-reqs 1", "expected 0, or 2"),
        (
            """serve --override-generation-config '{"num_beams": 2}'""",
            '"num_beams" is not supported',
        ),
        ("batch --ssl-certfile x", "--ssl-certfile is not a flag of `troupe batch`"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused_by_name(cli, line, words):
    assert re.search(words, cli(*shlex.split(line), status=2).stderr)


def test_float_is_float32(cli, model):
    assert ", float32, " in cli("batch", model, "--dtype", "float", stdin="").stderr


def test_ranks_need_no_list_of_devices(cli, model):
    report = json.loads(cli("doctor", model, "--json", "--tensor-parallel-size", 2).stdout)
    assert len(report["ranks"]) == 2


def test_the_manual_names_every_flag_that_sets_something():
    table = (ROOT / "cli/settings/vllm_flags.c").read_text()
    aliases = re.findall(r'\{"([^"]+)",\s+VLLM_\w+,\s+\.ours', table)
    assert len(aliases) > 20
    assert [name for name in " ".join(aliases).split() if f"`{name}`" not in SWITCHING] == []

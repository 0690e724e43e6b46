"""A model or prompt that cannot run gets one error that says why, and no crash."""

import os
import re
import shutil

import pytest

from tests.oracle import checkpoints, scores


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    return checkpoints.write(tmp_path_factory.mktemp("intact"), checkpoints.TINY)


@pytest.fixture
def folder(intact, tmp_path):
    return shutil.copytree(intact, tmp_path / "model")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_missing_file_is_named(folder, refusal, name):
    (folder / name).unlink()
    assert name in refusal()


def test_a_truncated_checkpoint_is_called_truncated(folder, refusal):
    weights = folder / "model.safetensors"
    os.truncate(weights, weights.stat().st_size // 2)
    assert re.search("model.safetensors.*truncated.*download it again", refusal())


def test_an_unknown_architecture_is_named_beside_the_known_ones(folder, refusal):
    checkpoints.config_edit(folder, {"architectures": ["MambaForCausalLM"], "model_type": "mamba"})
    assert re.search("MambaForCausalLM.*not supported.*types: llama, mistral", refusal())


def test_a_model_too_big_for_the_device_says_what_it_needs(folder, refusal, devices):
    # The embedding alone is 512 GiB, so a missing check could not fill the machine either.
    huge = {"vocab_size": 1 << 21, "hidden_size": 1 << 16, "head_dim": 128, "dtype": "float32"}
    checkpoints.config_edit(folder, huge)
    error = refusal("--random-weights", devices=devices)
    assert "memory" in error
    assert len(re.findall(r"\d [MGT]iB", error)) >= 2, "both the need and the room"


def test_an_over_long_prompt_gives_its_length_and_the_limit(refusal):
    error = refusal(prompt="a" * 777)
    assert "777" in error
    assert "512" in error


def test_an_over_long_prompt_fails_alone(batch, folder):
    requests = [scores.request([7] * length, 1) for length in (5, 513, 511)]
    replies = batch(folder, requests, status=1)
    assert ["error" in reply for reply in replies] == [False, True, False]

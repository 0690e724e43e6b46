"""Troupe's tokenizer against the `tokenizers` library, in both directions."""

import itertools
import json
import os
import random
import shutil
import subprocess

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from tests.text.tokenizer_cases import TRAINED, awkward_texts

SHARED = ["models/stories", "tokenizers/llama-2", "tokenizers/mistral-v0.3", "tokenizers/smollm2"]
TEXT_COUNT = int(os.environ.get("TROUPE_ORACLE_TEXTS", "2000"))
ENTRIES = int(os.environ.get("TROUPE_ORACLE_ENTRIES", "1500"))


@pytest.fixture(scope="module", params=[*TRAINED, *SHARED])
def folder(request, tmp_path_factory):
    """A folder that starts with tokenizer.json alone."""
    path = tmp_path_factory.mktemp("tokenizer")
    if request.param in TRAINED:
        trained = TRAINED[request.param](ENTRIES, awkward_texts(0, ENTRIES * 2 // 3))
        assert trained.get_vocab_size() >= ENTRIES
        trained.save(str(path / "tokenizer.json"))
    else:
        source = request.getfixturevalue("test_data") / request.param
        shutil.copy(source / "tokenizer.json", path)
    return path


@pytest.fixture(scope="module")
def oracle(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def tokenize(troupe, folder, prompts):
    done = subprocess.run(
        [troupe, "tokenize", folder],
        input="".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts).encode(),
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_text_gives_the_librarys_tokens_and_they_give_its_text(troupe, folder, oracle):
    added = [token.content for _, token in sorted(oracle.get_added_tokens_decoder().items())]
    texts = awkward_texts(1, TEXT_COUNT, added[:3] + added[-10:])
    encoded = [line["tokens"] for line in tokenize(troupe, folder, texts)]
    for text, tokens in zip(texts, encoded, strict=True):
        assert tokens == oracle.encode(text).ids, ascii(text)

    encoded = [tokens for tokens in encoded if tokens]
    for tokens, line in zip(encoded, tokenize(troupe, folder, encoded), strict=True):
        assert line["text"] == oracle.decode(tokens, skip_special_tokens=False), tokens


def test_tokens_give_the_librarys_text(batch, folder, oracle):
    """A model with random weights draws the tokens, so that broken characters abound."""
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": oracle.get_vocab_size() + 8,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 64,
    }
    (folder / "config.json").write_text(json.dumps(config))
    start = min(key for key, token in oracle.get_added_tokens_decoder().items() if token.special)
    # In a large vocabulary, single bytes would hardly ever be drawn.
    favoured = oracle.encode(" \n\u00e9\u9f98\U0001f999\0", add_special_tokens=False).ids
    bias = {str(token): oracle.get_vocab_size().bit_length() * 0.7 - 1.5 for token in favoured}
    request = {"prompt": [start], "max_tokens": 24, "temperature": 1, "logit_bias": bias}
    request |= {"ignore_eos": True, "return_token_ids": True}
    replies = batch(folder, [request | {"seed": seed} for seed in range(60)], "--random-weights")
    assert any("\ufffd" in reply["choices"][0]["text"] for reply in replies)
    for reply in replies:
        choice = reply["choices"][0]
        assert len(choice["token_ids"]) == 24
        assert choice["text"] == oracle.decode(choice["token_ids"]), choice["token_ids"]


def test_words_longer_than_a_window_give_the_librarys_tokens(troupe, folder, oracle):
    dice = random.Random(1)
    alphabets = ["a", " ", "=-", "aeinrst", "\u7684\u4e00\u662f"]
    texts = ["x" + "".join(dice.choices(letters, k=9001)) + "x" for letters in alphabets]
    for text, line in zip(texts, tokenize(troupe, folder, texts), strict=True):
        assert line["tokens"] == oracle.encode(text).ids, ascii(text[:20])


def test_a_join_may_depend_on_text_that_is_many_windows_away(troupe, tmp_path):
    """Each pair has a rule, and later pairs join first, so the word's length decides them all."""
    letters = [chr(0x4E00 + i) for i in range(5000)]
    merges = list(itertools.pairwise(letters))[::-1]
    vocab = {token: i for i, token in enumerate(letters + [a + b for a, b in merges])}
    oracle = Tokenizer(models.BPE(vocab, merges))
    oracle.decoder = decoders.Fuse()
    oracle.save(str(tmp_path / "tokenizer.json"))
    texts = ["".join(letters), "".join(letters[:-1])]
    for text, line in zip(texts, tokenize(troupe, tmp_path, texts), strict=True):
        assert line["tokens"] == oracle.encode(text).ids


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_a_split_gives_the_librarys_words(troupe, tmp_path, behavior, invert):
    """Every short text is a token, so each word is one token."""
    texts = ["".join(text) for n in range(1, 7) for text in itertools.product("ab-", repeat=n)]
    vocab = {text: i for i, text in enumerate(texts)}
    oracle = Tokenizer(models.BPE(vocab, [], ignore_merges=True))
    oracle.pre_tokenizer = pre_tokenizers.Split(Regex("-|bb"), behavior, invert)
    oracle.decoder = decoders.Fuse()
    oracle.save(str(tmp_path / "tokenizer.json"))
    texts = [text for text in texts if oracle.encode(text).ids]
    for text, line in zip(texts, tokenize(troupe, tmp_path, texts), strict=True):
        assert line["tokens"] == oracle.encode(text).ids, text

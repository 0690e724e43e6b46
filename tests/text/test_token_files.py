"""The files beside tokenizer.json add the tokens that they add in transformers."""

import json
import subprocess

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer

CONFIG, MAP, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
TEXTS = ["<s>a <old> b</s>", "a <x> b<y><z> c", "b<x>b <y> <z><pad><image>", "~ <old><x>~"]


def token(content, **flags):
    return {"content": content, **flags}


def decoder(*tokens, first=258):
    numbered = [(str(first + i), entry) for i, entry in enumerate(tokens)]
    return {"added_tokens_decoder": dict(reversed(numbered))}


FOLDERS = {
    "only in the decoder": {CONFIG: decoder(token("<x>", special=True), token("<y>"))},
    "after a gap": {CONFIG: decoder(token("<x>"), token("<y>"), first=270)},
    "new flags": {CONFIG: decoder(token("<x>", lstrip=True), token("<y>", single_word=True))},
    "flags that differ": {
        CONFIG: decoder(token("<s>"), token("<old>", special=True, rstrip=True), first=256)
    },
    "named in the decoder": {CONFIG: decoder(token("<x>"), token("<y>")) | {"eos_token": "<y>"}},
    "named only": {
        CONFIG: {
            "image_token": "<image>",
            "additional_special_tokens": ["<z>", "<old>", "<x>"],
            "pad_token": {"__type": "AddedToken", "content": "<pad>", "lstrip": True},
            "eos_token": "</s>",
            "unk_token": "~",
            "bos_token": "",
        }
    },
    "extra list": {CONFIG: decoder(token("<y>")) | {"extra_special_tokens": ["<x>", "<y>"]}},
    "extra object": {
        CONFIG: {"extra_special_tokens": {"a_token": "<y>"}, "additional_special_tokens": ["<x>"]}
    },
    "old files": {
        CONFIG: {"eos_token": "<x>"},
        MAP: {
            "eos_token": token("<old>"),
            "pad_token": "<y>",
            "additional_special_tokens": ["<z>"],
        },
        ADDED: {"<x>": 259, "<y>": 258, "<image>": 257},
    },
    "old files beside a decoder": {
        CONFIG: decoder(token("<z>")),
        MAP: {"pad_token": "<pad>"},
        ADDED: {"<x>": 259},
    },
    "add_bos_token": {
        CONFIG: {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}
        | {"add_eos_token": True}
    },
}


def folder_write(folder, files):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.add_tokens([AddedToken("<old>", lstrip=True)])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast"} | files[CONFIG]
    for name, content in (files | {CONFIG: config}).items():
        (folder / name).write_text(json.dumps(content))


def tokenize(troupe, folder, prompts):
    lines = "".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts)
    return subprocess.run([troupe, "tokenize", folder], input=lines, capture_output=True, text=True)


@pytest.mark.parametrize("files", FOLDERS.values(), ids=FOLDERS)
def test_tokens_are_those_of_transformers(troupe, batch, tmp_path, files):
    folder_write(tmp_path, files)
    oracle = AutoTokenizer.from_pretrained(tmp_path)
    done = tokenize(troupe, tmp_path, TEXTS)
    assert done.returncode == 0, done.stderr
    encoded = [json.loads(line)["tokens"] for line in done.stdout.splitlines()]
    assert encoded == [oracle.encode(text) for text in TEXTS]

    # A special token adds no text, and the eos_token ends the answer.
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 272}
    config |= {"hidden_size": 16, "intermediate_size": 16, "max_position_embeddings": 64}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "eos_token_id": 0}
    (tmp_path / "config.json").write_text(json.dumps(config))
    ids = sorted(oracle.added_tokens_decoder)
    requests = [{"prompt": "a", "max_tokens": 1, "logit_bias": {i: 100}} for i in ids]
    for i, reply in zip(ids, batch(tmp_path, requests, "--random-weights"), strict=True):
        [choice] = reply["choices"]
        assert choice["text"] == oracle.decode([i], skip_special_tokens=True), i
        assert (choice["finish_reason"] == "stop") == (i == oracle.eos_token_id), i


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({CONFIG: {"split_special_tokens": True}}, "split_special_tokens"),
        ({CONFIG: {"added_tokens_decoder": []}}, "added_tokens_decoder"),
        ({CONFIG: {"added_tokens_decoder": {"x": token("<x>")}}}, 'added_tokens_decoder["x"]'),
        ({CONFIG: decoder(token("<x>", lstrip="yes"))}, "lstrip"),
        ({CONFIG: {}, ADDED: {"<x>": "one"}}, ADDED),
    ],
)
def test_a_damaged_list_is_refused_by_name(troupe, tmp_path, files, words):
    folder_write(tmp_path, files)
    done = tokenize(troupe, tmp_path, ["a"])
    assert done.returncode != 0 and words in done.stderr

"""Seeded awkward text, and small tokenizers trained with each family's pipeline."""

import random

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer

QWEN2_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_PATTERN = QWEN2_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")

WORDS = [
    "the quick brown fox Once upon a time there was it's WE'LL I'm they'Re it'\u017f",
    "def f(x): return x**2 #include <stdio.h> a[i]->b != 0x1F; // ``` {'k': [1]}",
    "你好 世界， 我们 模型。 こんにちは カタカナ 한국어 привет مرحبا नमस्ते ไทย Äpfel ß",
    "😀 🦙 👩\u200d👩\u200d👧 🇺🇸 ✅ ❤\ufe0f 👍🏽 \ufffd \ufeff \U0010ffff ▁ ▁▁ Ġ",
    "0 7 42 2024 3.14159 1234567 ½ ² ٣٤ Ⅷ _ Ⓐ",
]
FRAGMENTS = [
    *(line.split() for line in WORDS),
    [" ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t"],
    list("\0\x01\x0b\x0c\x1c\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u2028\u3000"),
    list("ea\u0301\u0323\u0307\u0338\u0344\u0f73\u212b\u1100\u1161\u11a7\u11a8가\u0958\u1df7"),
]
# Chinese, combining marks, Hangul letters and emoji.
RANGES = [(0x4E00, 0x9FA5), (0x300, 0x36F), (0x1DC0, 0x1DFF), (0x1100, 0x11FF), (0x1F300, 0x1F9FF)]


def awkward_texts(seed, count, spellings=()):
    """`spellings` are added tokens, which appear both whole and cut short."""
    rng = random.Random(seed)
    groups = FRAGMENTS + [[*spellings, *(s[:-1] for s in spellings)]] * bool(spellings)

    def fragment(group):
        if rng.random() < 0.1:
            return chr(rng.randint(*rng.choice(RANGES)))
        return rng.choice(group) * rng.choice([1, 1, 1, 1, 2, 5])

    def text():
        chosen = rng.choices(groups, k=4)
        return "".join(fragment(rng.choice(chosen)) for _ in range(rng.randint(1, 24)))

    return [text() for _ in range(count)]


def flagged_tokens():
    return [
        AddedToken("<left>", lstrip=True, normalized=False),
        AddedToken("<right>", rstrip=True, normalized=False),
        AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
        AddedToken("word", single_word=True, normalized=False),
        AddedToken("cafe\u0301", normalized=True),
        AddedToken("<think>", normalized=False),
        AddedToken("<think>>", normalized=False),
        AddedToken("<｜User｜>", normalized=False),
    ]


def train(tokenizer, size, texts, **settings):
    trainer = BpeTrainer(vocab_size=size, show_progress=False, **settings)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    tokenizer.add_tokens(flagged_tokens())
    return tokenizer


def byte_level(pre_tokenizer, size, texts, normalizer=None, **model):
    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.ByteLevel()
    return train(tokenizer, size, texts, initial_alphabet=pre.ByteLevel.alphabet())


def split_by(pattern):
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), spell])


def qwen2(size, texts):
    return byte_level(split_by(QWEN2_PATTERN), size, texts, normalizers.NFC())


def llama3(size, texts):
    tokenizer = byte_level(split_by(LLAMA3_PATTERN), size, texts, ignore_merges=True)
    ends = [(name, tokenizer.token_to_id(name)) for name in ("<|start|>", "<|end|>")]
    template = processors.TemplateProcessing("<|start|> $A <|end|>", special_tokens=ends)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def prefix_space(size, texts):
    stages = [pre.Split(",", "isolated"), pre.Digits(False), pre.ByteLevel(add_prefix_space=True)]
    return byte_level(pre.Sequence(stages), size, texts)


def sentencepiece(size, texts, scheme, fuse_unk):
    """It lacks some fallback bytes, so that unknown tokens occur."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=fuse_unk))
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=scheme, split=True)
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    texts = [text.replace("\0", "") for text in texts]  # jansson takes no NUL in a key
    fallbacks = [f"<0x{byte:02X}>" for byte in range(0xE8)]
    return train(tokenizer, size, texts, special_tokens=["<unk>", *fallbacks], limit_alphabet=150)


TRAINED = {
    "qwen2": qwen2,
    "llama3": llama3,
    "prefix_space": prefix_space,
    "metaspace_always": lambda size, texts: sentencepiece(size, texts, "always", True),
    "metaspace_first": lambda size, texts: sentencepiece(size, texts, "first", False),
    "metaspace_never": lambda size, texts: sentencepiece(size, texts, "never", True),
}

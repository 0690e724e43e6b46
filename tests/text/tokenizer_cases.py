"""Seeded awkward text, and small tokenizers trained with each family's pipeline."""

import json
import random

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer

QWEN2_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_PATTERN = QWEN2_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def cased_pattern(suffix, number):
    """A word ends where lower case turns to upper case."""
    words = [rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}{a}{LOWER}{b}{suffix}" for a, b in ("*+", "+*")]
    return "|".join([*words, number, r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"])


O200K_PATTERN = cased_pattern("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")
TEKKEN_PATTERN = cased_pattern("", r"\p{N}")

WORDS = [
    "the quick brown fox Once upon a time there was it's WE'LL I'm they'Re it'\u017f",
    "HTTPServer camelCase \u01c5ungla \u02b0a ÉCOLE a/b ://",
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


def split_by(pattern, behavior="isolated", invert=False):
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence([pre.Split(Regex(pattern), behavior, invert), spell])


def qwen2(size, texts):
    return byte_level(split_by(QWEN2_PATTERN), size, texts, normalizers.NFC())


def llama3(size, texts):
    tokenizer = byte_level(split_by(LLAMA3_PATTERN), size, texts, ignore_merges=True)
    ends = [(name, tokenizer.token_to_id(name)) for name in ("<|start|>", "<|end|>")]
    template = processors.TemplateProcessing("<|start|> $A <|end|>", special_tokens=ends)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def gpt_oss(size, texts):
    return byte_level(split_by(O200K_PATTERN), size, texts, ignore_merges=True)


def ministral3(size, texts):
    return byte_level(split_by(TEKKEN_PATTERN), size, texts, ignore_merges=True)


def phi4(size, texts):
    tokenizer = byte_level(split_by(LLAMA3_PATTERN, "removed", invert=True), size, texts)
    tokenizer.add_tokens([AddedToken("<|im_sep|>", lstrip=True, rstrip=True, special=True)])
    return tokenizer


def granite(size, texts):
    stages = [pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=False)]
    return byte_level(pre.Sequence(stages), size, texts)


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


def unsplit(size, texts, normalizer, pre_tokenizer, *last_decoders):
    """SentencePiece with a whole text as one word, so that tokens may span spaces."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, *last_decoders])
    texts = [text.replace("\0", "") for text in texts]
    fallbacks = [f"<0x{byte:02X}>" for byte in range(256)]
    train(tokenizer, size, texts, special_tokens=["<unk>", *fallbacks], limit_alphabet=150)
    # As in published files, the fallback bytes are the model's own tokens, and not added ones.
    saved = json.loads(tokenizer.to_str())
    saved["added_tokens"] = [t for t in saved["added_tokens"] if t["content"] not in fallbacks]
    return Tokenizer.from_str(json.dumps(saved))


def gemma(size, texts):
    split = pre.Split(" ", "merged_with_previous")
    tokenizer = unsplit(size, texts, normalizers.Replace(" ", "▁"), split)
    runs = [blank * count for blank in "\n\t▁" for count in range(2, 32)]
    unused = [f"<unused{i}>" for i in range(6000)]
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in [*runs, *unused]])
    return tokenizer


def phi3(size, texts):
    steps = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer = unsplit(size, texts, steps, None, decoders.Strip(" ", left=1))
    markers = ["<|user|>", "<|assistant|>"]
    tokenizer.add_tokens([AddedToken(text, rstrip=True, special=True) for text in markers])
    return tokenizer


def mixtral(size, texts):
    metaspace = pre.Metaspace(prepend_scheme="first", split=False)
    return unsplit(size, texts, None, metaspace, decoders.Strip(" ", left=1))


# Qwen3-MoE has Qwen2's pipeline, and GLM-4.5 has Llama 3's.
TRAINED = {
    "qwen2": qwen2,
    "llama3": llama3,
    "gpt_oss": gpt_oss,
    "ministral3": ministral3,
    "phi4": phi4,
    "granite": granite,
    "gemma": gemma,
    "phi3": phi3,
    "mixtral": mixtral,
    "prefix_space": prefix_space,
    "metaspace_always": lambda size, texts: sentencepiece(size, texts, "always", True),
    "metaspace_first": lambda size, texts: sentencepiece(size, texts, "first", False),
    "metaspace_never": lambda size, texts: sentencepiece(size, texts, "never", True),
}

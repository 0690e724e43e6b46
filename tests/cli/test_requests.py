"""The fields of a `batch` line, and the shapes of its reply."""

import json
import shutil
import struct

import pytest

END = 330
HELLO = [{"role": "user", "content": "Hello"}]
PLAIN = {"prompt": "Once upon", "max_tokens": 8, "ignore_eos": True, "return_token_ids": True}
CHAT = PLAIN | {"prompt": None, "messages": HELLO}
HOT = PLAIN | {"temperature": 2, "seed": 1}


@pytest.fixture
def choices(batch, model):
    """choices(*requests) gives the first choice of each reply."""
    return lambda *requests: [reply["choices"][0] for reply in batch(model, requests)]


@pytest.fixture
def tokens(choices):
    return lambda *requests: [choice["token_ids"] for choice in choices(*requests)]


def test_replies_are_what_the_openai_shapes_say(batch, model):
    completion, chat = batch(model, [PLAIN | {"n": 2}, CHAT | {"model": "any", "user": "me"}])
    assert (completion["object"], chat["object"]) == ("text_completion", "chat.completion")
    assert completion["id"] != chat["id"]
    assert chat["model"] == str(model)
    assert [choice["index"] for choice in completion["choices"]] == [0, 1]
    assert completion["usage"] == {
        "prompt_tokens": 9,
        "completion_tokens": 16,
        "total_tokens": 25,
        "prompt_tokens_details": {"cached_tokens": 0},
    }
    [choice] = chat["choices"]
    assert choice["message"]["role"] == "assistant"
    assert choice["message"]["content"]
    assert (choice["finish_reason"], choice["logprobs"]) == ("length", None)
    assert len(choice["prompt_token_ids"]) == chat["usage"]["prompt_tokens"]


def test_both_shapes_of_logprobs_agree_with_each_other_and_the_text(choices):
    [chat] = choices(CHAT | {"max_tokens": 30, "logprobs": True, "top_logprobs": 3})
    [plain] = choices(PLAIN | {"prompt": chat["prompt_token_ids"], "max_tokens": 30, "logprobs": 3})
    entries, columns = chat["logprobs"]["content"], plain["logprobs"]
    assert [entry["logprob"] for entry in entries] == columns["token_logprobs"]
    assert [entry["token"] for entry in entries] == columns["tokens"]
    assert [entry["bytes"] for entry in entries] == columns["bytes"]
    for entry, top in zip(entries, columns["top_logprobs"], strict=True):
        assert len(top) == 3
        assert {other["token"]: other["logprob"] for other in entry["top_logprobs"]} == top
    spelt = b"".join(bytes(entry["bytes"]) for entry in entries).replace(b"<|end|>", b"")
    assert spelt.decode(errors="replace") == plain["text"] == chat["message"]["content"]
    assert any(token.startswith("bytes:\\x") for token in columns["tokens"])


def test_logprobs_have_the_digits_to_restore_a_float(choices):
    [choice] = choices(PLAIN | {"logprobs": 0})
    for logprob in choice["logprobs"]["token_logprobs"]:
        [restored] = struct.unpack("f", struct.pack("f", logprob))
        assert float(f"{restored:.9g}") == logprob


def test_prompt_logprobs_score_a_prompt_as_generation_did(choices):
    [first] = choices(PLAIN | {"logprobs": 0})
    prompt = first["prompt_token_ids"] + first["token_ids"]
    scored, bare = choices(
        PLAIN | {"prompt": prompt, "prompt_logprobs": 2, "logprobs": 5},
        PLAIN | {"prompt": prompt, "prompt_logprobs": 0, "max_tokens": 0},
    )
    rows = scored["prompt_logprobs"]
    assert rows[0] is None
    own = [row[str(token)] for row, token in zip(rows[1:], prompt[1:], strict=True)]
    assert [entry["logprob"] for entry in own[-8:]] == first["logprobs"]["token_logprobs"]
    assert "".join(entry["decoded_token"] for entry in own[:8]) == "nce upon"
    assert {len(row) for row in rows[1:]} == {2, 3}
    assert [list(row.values()) for row in bare["prompt_logprobs"][1:]] == [[one] for one in own]


def test_zero_means_what_openai_means(batch, model, tokens):
    greedy, hot, narrow, tiny, unlimited = tokens(
        PLAIN, HOT, HOT | {"top_p": 0}, HOT | {"top_p": 1e-60}, HOT | {"top_k": -1, "top_p": 1}
    )
    assert greedy == narrow == tiny != hot == unlimited
    [empty] = batch(model, [PLAIN | {"max_tokens": 0}])
    assert (empty["choices"][0]["text"], empty["usage"]["completion_tokens"]) == ("", 0)


def test_every_bit_of_a_seed_counts(tokens):
    seeds = [1, 2**32 + 1, 2**63 + 1, 2**64 - 1, 2**64 - 2, 1.0, -1]
    outputs = tokens(*(HOT | {"seed": seed} for seed in seeds))
    assert len({tuple(output) for output in outputs[:5]}) == 5
    assert outputs[5:] == [outputs[0], outputs[3]]


def test_each_sampling_control_reaches_the_engine(tokens):
    assert len({tuple(t) for t in tokens(PLAIN, HOT | {"top_k": 1}, HOT | {"min_p": 1})}) == 1
    biased = PLAIN | {"max_tokens": 100, "logit_bias": {"300": 6}}
    penalties = [{}, {"presence_penalty": 2}, {"frequency_penalty": 2}, {"repetition_penalty": 9}]
    plain, *others = (out.count(300) for out in tokens(*(biased | extra for extra in penalties)))
    assert plain > max(others)


def test_each_ending_reaches_the_engine(choices):
    ends = PLAIN | {"logit_bias": {str(END): 100}, "ignore_eos": False}
    repeats = PLAIN | {"logit_bias": {"300": 100}}
    at_once, later, spelt, string, token, newer = choices(
        ends,
        ends | {"min_tokens": 3},
        ends | {"ignore_eos": True, "skip_special_tokens": False},
        repeats | {"stop": "0t"},
        repeats | {"stop_token_ids": [300]},
        repeats | {"max_completion_tokens": 2},
    )
    assert (at_once["text"], at_once["finish_reason"]) == ("", "stop")
    assert len(later["token_ids"]) == len(at_once["token_ids"]) + 3
    assert spelt["text"] == "<|end|>" * 8
    assert (string["text"], string["finish_reason"]) == ("t30", "stop")
    assert (token["text"], token["finish_reason"]) == ("", "stop")
    assert newer["text"] == "t300t300"


def test_absent_fields_come_from_the_model_and_the_context(batch, model, tokens, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    suggested = {"temperature": 2.0, "top_k": 5, "top_p": 0.9, "repetition_penalty": 1.5}
    (folder / "generation_config.json").write_text(json.dumps(suggested | {"do_sample": True}))
    [reply] = batch(folder, [PLAIN | {"seed": 1, "max_tokens": None}], "--max-context", 48)
    [choice] = reply["choices"]
    assert (reply["usage"]["total_tokens"], choice["finish_reason"]) == (48, "length")
    assert [choice["token_ids"]] == tokens(HOT | suggested | {"max_tokens": 39})


def test_only_equal_salts_share_a_prefix(batch, model):
    lines = [PLAIN | {"prompt": "x" * 100, "cache_salt": salt} for salt in "aab"]
    usages = [reply["usage"] for reply in batch(model, lines, "--max-queue", 1)]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 96, 0]


def test_tokenize_shows_what_batch_runs(cli, model, choices):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "中"}]
    lines = [
        PLAIN | {"prompt": "a\0b"},
        CHAT | {"messages": [{"role": "user", "content": parts}], "tools": []},
        CHAT
        | {
            "keep_markup": True,
            "tools": [{"z": 0.1, "a": 2}],
            "chat_template_kwargs": {"mood": "!"},
        },
    ]
    out = cli("tokenize", model, stdin="\n".join(map(json.dumps, lines))).stdout
    shown = [json.loads(line) for line in out.splitlines()]
    assert [prompt["text"] for prompt in shown] == [
        "a\0b",
        "[user]a\n中<|end|>[assistant]",
        '[{"z": 0.1, "a": 2}]![user]Hello<|end|>[assistant]',
    ]
    assert [prompt["tokens"] for prompt in shown] == [
        choice["prompt_token_ids"] for choice in choices(*lines)
    ]


BAD_VALUES = {
    "prompt": [5, [], ["a", 1], [[]], [1.5], [-1], [2**31], [331], None],
    "max_tokens": [-1, 1.5, "8", True],
    "min_tokens": [9],
    "n": [0, 129],
    "seed": ["1", 0.5, 1e19],
    "temperature": [-1, "hot", 1e300],
    "top_p": [1.1],
    "top_k": [-2],
    "repetition_penalty": [0],
    "presence_penalty": [3],
    "stop": [[1], "a\0b", ["a"] * 65],
    "stop_token_ids": [1, [331]],
    "logit_bias": [[], {"a": 1}, {"1": 101}, {"1": "1"}, {"331": 1}, {"4294967297": 1}],
    "logprobs": [True, 21],
    "top_logprobs": [1],
    "prompt_logprobs": [-1],
    "ignore_eos": [1],
    "timeout": [0],
    "cache_salt": [1],
    "tools": [[{}]],
    "stream": [True],
    "echo": [1],
    "best_of": [2],
    "response_format": [{"type": "yaml"}],
    "guided_regex": [1],
    "guided_grammar": ["a+"],
    "truncate_prompt_tokens": [0, -2, 1.5],
    "reasoning_effort": ["low"],
    "continue_final_message": [True],
    "temprature": [0],
}
BAD_CHAT_VALUES = {
    "messages": [
        [],
        "Hello",
        ["Hello"],
        [{"content": "Hello"}],
        [{"role": "user"}],
        [*HELLO, {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}}],
        [*HELLO, {"role": "assistant", "content": "Yes", "refusal": "No"}],
        [HELLO[0] | {"images": ["AAAA"]}],
        [HELLO[0] | {"videos": ["AAAA"]}],
        *(
            [{"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": kind}]}]
            for kind in ("image_url", "image", "input_audio", "video_url")
        ),
    ],
    "max_tokens": [0],
    "logprobs": [3],
    "echo": [True],
    "top_logprobs": [3],
    "tools": [{}, [1]],
    "tool_choice": ["required"],
    "reasoning_effort": ["little", 1],
    "chat_template_kwargs": [[]],
}


@pytest.mark.parametrize(("base", "values"), [(PLAIN, BAD_VALUES), (CHAT, BAD_CHAT_VALUES)])
def test_a_bad_field_is_named_and_fails_alone(batch, model, base, values):
    cases = [(name, value) for name in values for value in values[name]]
    lines = [base | {name: value} for name, value in cases]
    neutral = {"stream": False, "echo": False, "response_format": {"type": "text"}, "stop": None}
    *errors, good = batch(model, [*lines, base | neutral], status=1)
    assert [reply.get("error", {}).get("param") for reply in errors] == [name for name, _ in cases]
    assert {reply["error"]["type"] for reply in errors} == {"invalid_request_error"}
    assert good["usage"]["completion_tokens"] == 8


def test_failures_in_the_engine_become_error_lines(batch, model):
    lines = [
        PLAIN | {"prompt": "x" * 40_000},
        CHAT | {"messages": [{"role": "rude", "content": ""}]},
        PLAIN | {"max_tokens": 30_000, "timeout": 0.001},
    ]
    errors = [reply["error"] for reply in batch(model, lines, status=1)]
    assert [error["code"] for error in errors] == ["context_length_exceeded", "template", "timeout"]
    assert "no rude roles" in errors[1]["message"]

"""The fields that vLLM's and OpenAI's clients send, beyond sampling and structure."""

import json
import random
import re

import pytest
from tokenizers import Tokenizer, processors

from tests.server import scripted
from tests.server.client import CHAT, COMPLETIONS, HELLO

CONTEXT = 256
TEXT = "One, two, three. Four, five."
THOUGHT = "<think>Let me see.</think>"
MII = "/mii/tiny"


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    """Its tokenizer puts <s> before a prompt, and has a token for each other byte of one."""
    script = {"": TEXT, "Why": THOUGHT + "Because."}
    folder = scripted.write(tmp_path_factory.mktemp("fields"), script, special=["<s>"])
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    begin = ("<s>", tokenizer.token_to_id("<s>"))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[begin])
    tokenizer.save(str(folder / "tokenizer.json"))
    return serve_for_module("--max-context", CONTEXT, model=folder)


def choice_of(server, **fields):
    [choice] = server.get(CHAT if "messages" in fields else COMPLETIONS, fields)["choices"]
    return choice


def prompt_of(server, body):
    tokens = server.get("/tokenize", body)["tokens"]
    return server.get("/detokenize", {"tokens": tokens})["prompt"]


def test_fields_that_cannot_change_the_result_are_skipped(server):
    skipped = {"prediction": {"type": "content", "content": "One"}, "request_id": "a", "user": "b"}
    skipped |= {"prompt_cache_retention": "24h", "spaces_between_special_tokens": False}
    neutral = {"length_penalty": 1.0, "best_of": 1.0, "bad_words": [], "verbosity": "medium"}
    neutral |= {"add_generation_prompt": True, "continue_final_message": False, "tools": []}
    neutral |= {"echo": False, "stop": "", "max_tokens": 2**64}
    assert choice_of(server, prompt="Go", **skipped, **neutral)["text"] == TEXT
    assert choice_of(server, messages=HELLO, **skipped, **neutral)["message"]["content"] == TEXT


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"reasoning_efort": "low"}, 'Did you mean "reasoning_effort"?'),
        ({"max_new_tokens": 5}, "Use max_tokens"),
        ({"bad_words": ["One"]}, "only supported as []"),
        ({"length_penalty": 2}, "only supported as 1"),
        ({"stream_options": {"continuous_usage": True}}, "continuous_usage_stats"),
        ({"continue_final_message": True, "add_generation_prompt": True}, "both"),
        ({"max_tokens": CONTEXT, "truncate_prompt_tokens": -1}, "no room"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "Give one"),
    ],
)
def test_any_other_field_is_refused_by_name(server, fields, words):
    error = server.ask(CHAT, {"messages": HELLO} | fields).error(400)
    assert error["param"] == next(iter(fields)) and words in error["message"]


USAGE = {"stream_options": {"include_usage": True}}
CLIENTS = {
    "guidellm": {
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Go"}]}],
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        "max_completion_tokens": 3,
        "stop": None,
        "ignore_eos": True,
    },
    "vllm bench": {"prompt": "Go", "repetition_penalty": 1.0, "max_tokens": 3, "logprobs": None},
    "lm-eval": {
        "prompt": [[1, 2]],
        "max_tokens": 3,
        "temperature": 0,
        "stop": ["Q:", ""],
        "seed": 1,
    },
    "langchain": {"prompt": ["Go"], "max_tokens": 3, "top_p": 1, "presence_penalty": 0, "n": 1},
}


@pytest.mark.parametrize("body", CLIENTS.values(), ids=CLIENTS)
def test_what_clients_send_by_default_is_accepted(server, body):
    *_, last = server.chunks(CHAT if "messages" in body else COMPLETIONS, USAGE | body)
    assert last["usage"]["completion_tokens"] == 3


def test_text_parts_have_several_spellings(server):
    parts = ["a", {"type": "input_text", "text": "b"}, {"type": "refusal", "refusal": "c"}]
    assert "user\na\nb\nc<" in prompt_of(server, {"messages": [{"role": "user", "content": parts}]})


class TestStops:
    def test_the_stop_string_that_matched_is_named(self, server):
        fields = {"prompt": "Go", "stop": ["", "five", "three"]}
        choice = choice_of(server, **fields)
        assert (choice["text"], choice["stop_reason"]) == ("One, two, ", "three")
        *others, last = [chunk["choices"][0] for chunk in server.chunks(COMPLETIONS, fields)]
        assert last["stop_reason"] == "three"
        assert not any("stop_reason" in choice for choice in others)

    def test_a_stop_token_is_named_and_the_end_token_is_not(self, server):
        whole = choice_of(server, messages=HELLO, return_token_ids=True)
        assert (whole["finish_reason"], whole["stop_reason"]) == ("stop", None)
        token = whole["token_ids"][2]
        assert choice_of(server, messages=HELLO, stop_token_ids=[token])["stop_reason"] == token

    def test_the_stop_string_may_be_kept(self, server):
        choice = choice_of(server, prompt="Go", stop="thr", include_stop_str_in_output=True)
        assert choice["text"] == "One, two, thr"


class TestUsage:
    def test_each_chunk_may_count_its_choice_so_far(self, server):
        options = {"include_usage": True, "continuous_usage_stats": True}
        body = {"prompt": ["Go", "Go on"], "stream_options": options, "return_token_ids": True}
        *chunks, last = server.chunks(COMPLETIONS, body)
        made = [0, 0]
        for chunk in chunks:
            [choice] = chunk["choices"]
            made[choice["index"]] += len(choice["token_ids"])
            prompt, output = [3, 6][choice["index"]], made[choice["index"]]
            counts = {"prompt_tokens": prompt, "completion_tokens": output}
            assert chunk["usage"] == counts | {"total_tokens": prompt + output}
        assert last["choices"] == [] and last["usage"]["completion_tokens"] == sum(made) > 0

    @pytest.mark.parametrize(("effort", "tokens"), [("high", 5), ("none", 0)])
    def test_reasoning_is_counted_unless_it_is_turned_off(self, server, effort, tokens):
        body = {"messages": [{"role": "user", "content": "Why"}], "reasoning_effort": effort}
        reply = server.get(CHAT, body | {"n": 2})
        assert reply["choices"][1]["message"]["content"] == "Because."
        assert reply["usage"]["completion_tokens_details"] == {"reasoning_tokens": 2 * tokens}


class TestPrompt:
    MESSAGES = (*HELLO, {"role": "assistant", "content": "It is"})

    TURNS = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\nIt is"
    OPENED = TURNS + "<|im_end|>\n<|im_start|>assistant\n"

    @pytest.mark.parametrize(
        ("body", "prompt"),
        [
            ({"prompt": "Go"}, "<s>Go"),
            ({"prompt": "<s>Go", "add_special_tokens": False}, "<s>Go"),
            ({"prompt": [0], "add_special_tokens": False}, "!"),
            ({"prompt": "Go on", "truncate_prompt_tokens": 3}, "<s>on"),
            ({"messages": MESSAGES}, OPENED),
            ({"messages": MESSAGES, "add_special_tokens": True}, "<s>" + OPENED),
            ({"messages": MESSAGES, "add_generation_prompt": False}, TURNS + "<|im_end|>\n"),
            ({"messages": MESSAGES, "continue_final_message": True}, TURNS),
        ],
    )
    def test_tokenize_gives_what_the_model_is_given(self, server, body, prompt):
        assert prompt_of(server, body) == prompt
        given = choice_of(server, **body, max_tokens=1, return_token_ids=True)["prompt_token_ids"]
        assert given == server.get("/tokenize", body)["tokens"]

    def test_truncation_keeps_the_end_of_each_prompt(self, server):
        prompts = ["x" * CONTEXT + "abcd", "Go", list(range(CONTEXT))]
        body = {"prompt": prompts, "truncate_prompt_tokens": 4, "echo": True, "max_tokens": 0}
        long, short, ids = server.get(COMPLETIONS, body | {"return_token_ids": True})["choices"]
        assert (long["text"], short["text"]) == ("<s>bcd", "Go")
        assert ids["prompt_token_ids"] == list(range(CONTEXT - 4, CONTEXT))

    @pytest.mark.parametrize(("max_tokens", "kept"), [(10, CONTEXT - 10), (None, CONTEXT - 1)])
    def test_truncation_may_keep_all_that_fits(self, server, max_tokens, kept):
        body = {"messages": [{"role": "user", "content": "x" * CONTEXT}], "max_tokens": max_tokens}
        usage = server.get(CHAT, body | {"truncate_prompt_tokens": -1})["usage"]
        assert usage["prompt_tokens"] == kept

    def test_a_list_is_measured_without_special_tokens_if_it_has_none(self, server):
        body = {"prompt": ["Go", "x" * (CONTEXT - 1)], "max_tokens": 1}
        error = server.ask(COMPLETIONS, body).error(400)
        assert error["code"] == "context_length_exceeded"
        assert "prompt is too long" in error["message"]
        assert len(server.get(COMPLETIONS, body | {"add_special_tokens": False})["choices"]) == 2


def test_mii_takes_a_stream_that_is_false(server):
    [reply] = server.get(MII, {"prompts": ["Go"], "stream": False})
    assert reply["generated_text"] == TEXT
    assert server.ask(MII, {"prompts": ["Go"], "stream": True}).error(400)["param"] == "stream"


def test_mii_names_its_own_field_in_an_error(server):
    error = server.ask(MII, {"prompts": ["Go"], "max_new_tokens": -1}).error(400)
    assert error["param"] == "max_new_tokens"
    assert error["message"].startswith("max_new_tokens must be")


def test_half_of_a_surrogate_pair_becomes_a_replacement_character(server):
    rng = random.Random(0)
    pieces = ["\ud83d", "\ude00", "\\", '"', "\\ud83d", "a", "é", "1e999"]
    for _ in range(50):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 8)))
        expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        assert prompt_of(server, {"prompt": text}) == "<s>" + expected


def test_huge_numbers_are_read_as_reals(server):
    tool = {"type": "function", "function": {"name": "pay", "parameters": {"maximum": 2**63 + 192}}}
    prompt = prompt_of(server, {"messages": HELLO, "tools": [tool]})
    shown, _ = json.JSONDecoder().raw_decode(prompt, prompt.index("{"))
    assert shown["function"]["parameters"]["maximum"] == 2.0**63
    body = b'{"prompt": "Go", "metadata": [-1e999, %s, {"seed": %d}]}' % (b"9" * 400, 2**64 - 1)
    assert server.get(COMPLETIONS, body)["choices"][0]["text"] == TEXT


def test_an_unsigned_seed_keeps_its_bits_beside_other_huge_numbers(serve):
    server = serve()
    body = {"prompt": "\ud83d", "metadata": 2**70, "temperature": 9, "max_tokens": 16}
    unsigned, signed, other = (choice_of(server, **body, seed=s) for s in (2**64 - 2, -2, -1))
    assert unsigned == signed != other


@pytest.mark.parametrize(
    "spell",
    [
        lambda regex: {"guided_regex": regex},
        lambda regex: {"regex": regex},
        lambda regex: {"structured_outputs": {"regex": regex, "disable_any_whitespace": False}},
    ],
)
def test_a_regex_has_several_spellings(server, spell):
    assert re.fullmatch(
        r"\d{3}-[ab]", choice_of(server, prompt="Go", **spell(r"\d{3}-[ab]"))["text"]
    )

"""What a request holds reaches the prompt and the answer, or is refused by name."""

import json
import re

import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from tests.oracle import checkpoints
from tests.text.template.conversations import WEATHER, calls, result, say

ASK = say("user", "Zq1")
TEMPLATE_FOLDERS = ["chat_templates", "agents/templates", "families/chat_templates"]
CALL = calls('{"city": "Zq2"}', reasoning="thought")
CHATS = [
    {"messages": [say("developer", "Zq0"), ASK]},
    {"messages": [say("system", "Zq0"), say("developer", "Zq2"), ASK]},
    {"messages": [say("system", "Zq0"), say("system", "Zq2"), ASK]},
    {"messages": [ASK, say("assistant", "Zq2"), say("system", "Zq3"), say("user", "Zq4")]},
    {"messages": [ASK, say("assistant", None), say("user", "Zq2")]},
    {"messages": [ASK, say("narrator", "Zq2"), say("user", "Zq3")]},
    {"messages": [ASK, say("assistant", "Zq2"), say("function", "Zq3", name="weather")]},
    {"messages": [ASK, CALL, result(0, "Zq3")]},
    {"messages": [say("system", "Zq0"), ASK, CALL, result(0, "Zq3")], "tools": [WEATHER]},
]
TOOL_LOOP = CHATS[-1]
SPOKEN_CALL = CALL | {"content": "Zq4"}
SPOKEN_LOOP = {"messages": [ASK, SPOKEN_CALL, result(0, "Zq3")], "tools": [WEATHER]}
LATER_TURN = [say("assistant", "Zq5"), say("user", "Zq6", name="Zq7")]
CHATS += [SPOKEN_LOOP, SPOKEN_LOOP | {"messages": SPOKEN_LOOP["messages"] + LATER_TURN}]
CHATS += [{"messages": [say("system", "Zq0", name="Zq2"), say("user", "Zq1", name="Zq3")]}]
PARSED = ["hermes-3-tool-use", "llama-3.1-instruct", "mistral-nemo-2407", "qwen3", "smollm3"]
PARSED += ["granite-4.1", "ministral-3-reasoning", "gpt-oss", "gemma-3"]


@pytest.fixture(scope="module")
def templates(test_data):
    return {p.stem: p for name in TEMPLATE_FOLDERS for p in (test_data / name).glob("*.jinja")}


@pytest.fixture
def tokenize(start, model):
    def run(template, requests):
        process = start("tokenize", model, "--chat-template", template)
        out, _ = process.communicate("".join(json.dumps(r) + "\n" for r in requests).encode())
        assert len(out.splitlines()) == len(requests)
        return [json.loads(line) for line in out.splitlines()]

    return run


def test_real_templates_show_all_of_a_chat_or_refuse_it(tokenize, templates):
    shown_count = 0
    for name, path in templates.items():
        for chat, reply in zip(CHATS, tokenize(path, CHATS), strict=True):
            if "error" in reply:
                assert "chat template" in reply["error"]["message"], name
                continue
            shown_count += 1
            for word in re.findall(r"Zq\d", json.dumps(chat)):
                assert word in reply["text"], (name, chat)
            assert not re.search(r"(?<![ :])None\b", reply["text"]), (name, chat)
    assert shown_count > 4 * len(templates)


@pytest.mark.parametrize("name", ["qwen3", "gpt-oss", "glm-4.5", "gemma-4"])
def test_reasoning_reaches_real_templates(tokenize, templates, name):
    assert "thought" in tokenize(templates[name], [TOOL_LOOP])[0]["text"].split("Zq1")[1]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("llama-3.1-instruct", '{"name": "weather", "parameters": {"city": "Zq2"}}\nZq4<|eot_id|>'),
        ("mistral-nemo-2407", '[/INST]Zq4[TOOL_CALLS][{"name": "weather"'),
        ("mistral-small-2409", '[/INST]Zq4[TOOL_CALLS] [{"name": "weather"'),
        ("hermes-3-tool-use", 'assistant\nZq4\n<tool_call>\n{"name": "weather"'),
    ],
)
def test_text_beside_a_call_is_where_the_model_would_write_it(tokenize, templates, name, expected):
    chat = SPOKEN_LOOP | {"chat_template_kwargs": {"eos_token": "</s>"}}
    later = chat | {"messages": chat["messages"] + LATER_TURN}
    for reply in tokenize(templates[name], [chat, later]):
        assert expected in reply["text"]


@pytest.mark.parametrize("name", PARSED)
def test_real_templates_take_a_tool_loop(batch, model, templates, name):
    chat = TOOL_LOOP | {"max_tokens": 1, "chat_template_kwargs": {"eos_token": "<|end|>"}}
    [reply] = batch(model, [chat], "--chat-template", templates[name])
    assert reply["usage"]["completion_tokens"] == 1


SCHEMA = {"enum": [{"port": "Brest"}]}


def test_a_schema_is_enforced_wherever_a_client_puts_it(batch, model):
    forms = [
        {"response_format": {"type": "json_object", "schema": SCHEMA}},
        {"response_format": {"type": "json_object", "json_schema": {"schema": SCHEMA}}},
        {"response_format": {"type": "json_schema", "schema": SCHEMA, "json_schema": None}},
        {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "a", "schema": SCHEMA},
            }
        },
        {"structured_outputs": {"json": SCHEMA, "regex": None, "choice": None}},
    ]
    for reply in batch(model, [{"messages": [ASK], "max_tokens": 300} | form for form in forms]):
        assert json.loads(reply["choices"][0]["message"]["content"]) == {"port": "Brest"}


def test_a_tool_may_be_chosen_by_its_whole_definition(batch, model, tmp_path):
    template = tmp_path / "template.jinja"
    example = '<tool_call>{"name": N, "arguments": A}</tool_call>'
    template.write_text(example + "{{ tools | tojson }}{{ messages[0].content }}")
    function = {"name": "f", "description": "d", "parameters": SCHEMA}
    tool = {"type": "function", "function": function}
    request = {"messages": [ASK], "tools": [tool], "tool_choice": tool, "max_tokens": 300}
    [reply] = batch(model, [request], "--chat-template", template)
    [call] = reply["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"port": "Brest"}


def test_a_key_of_a_form_that_would_be_skipped_is_refused(batch, model):
    named = {"type": "function", "function": {"name": "f"}}
    cases = [
        ("response_format", {"type": "text", "schema": SCHEMA}, '"schema"'),
        ("response_format", {"type": "json_object", "value": SCHEMA}, '"value"'),
        ("response_format", {"type": "json_object", "schema": 7}, "JSON schema"),
        ("response_format", {"type": "json_object", "json_schema": SCHEMA}, '"schema"'),
        ("response_format", {"type": "json_schema", "json_schema": {"schema": {}, "x": 1}}, '"x"'),
        (
            "response_format",
            {"type": "json_schema", "json_schema": {"schema": {}}, "schema": SCHEMA},
            "two schemas",
        ),
        ("structured_outputs", {"json": {}, "whitespace_pattern": " "}, "whitespace_pattern"),
        ("structured_outputs", {"json": {}, "choice": ["a"]}, "one of"),
        ("tool_choice", named | {"tools": []}, '"tools"'),
        ("tool_choice", named | {"function": {"name": "f", "arguments": "{}"}}, '"arguments"'),
    ]
    replies = batch(model, [{"messages": [ASK], key: value} for key, value, _ in cases], status=1)
    for (key, _, words), reply in zip(cases, replies, strict=True):
        assert reply["error"]["param"] == key and words in reply["error"]["message"], reply


PIECES = ["<think>", "Q: a", "</think>", "\n\nFour", ". Q", ": b", "!!"]


@pytest.fixture(scope="module")
def reasoning_model(tmp_path_factory):
    """A model that follows each piece with the next, and any other token with the first."""
    end = 256 + len(PIECES)
    settings = checkpoints.TINY | {"vocab_size": end + 1, "eos_token_id": end}
    folder = checkpoints.write(
        tmp_path_factory.mktemp("reasoning_model"), settings | {"tie_word_embeddings": False}
    )
    checkpoints.tokenizer_write(folder, 256)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(PIECES)
    tokenizer.add_special_tokens(["<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}{{ '<think>' if open }}")
    weights = {name: 0 * w for name, w in load_file(folder / "model.safetensors").items()}
    weights["model.norm.weight"] += 1
    weights["model.embed_tokens.weight"][:256, 0] = 1
    for i in range(len(PIECES) + 1):
        weights["model.embed_tokens.weight"][255 + i, i] = 1
        weights["lm_head.weight"][256 + i, i] = 10
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def test_stop_strings_apply_to_the_content(batch, reasoning_model):
    cases = [
        ({}, "Q: a", "Four. "),
        ({"chat_template_kwargs": {"open": True}}, "Q: a", "Four. "),
        ({"stop": ["</think>", "\n", "a<"]}, "Q: a", "Four. Q: b!!"),
        ({"min_tokens": 5}, "Q: a", "Four. "),
        ({"min_tokens": 6}, "Q: a", "Four. Q: b!!"),
        ({"max_tokens": 5}, "Q: a", "Four. Q"),
        ({"keep_markup": True}, None, "<think>"),
        ({"keep_markup": True, "stop": "</think>"}, None, "<think>Q: a"),
    ]
    base = {"stop": "Q:", "temperature": 0, "max_tokens": 20}
    requests = [base | {"messages": [ASK]} | fields for fields, _, _ in cases]
    *replies, plain = batch(reasoning_model, [*requests, base | {"prompt": "a"}])
    for (fields, *expected), reply in zip(cases, replies, strict=True):
        message = reply["choices"][0]["message"]
        assert [message.get("reasoning_content"), message["content"]] == expected, fields
    assert replies[0]["usage"]["completion_tokens"] == 6
    assert plain["choices"][0]["text"] == "<think>"

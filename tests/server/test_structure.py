"""Schemas, choices, tool calls and reasoning, from a model with random weights."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pydantic
import pytest

from tests.ranks.conftest import on_each_device
from tests.server.client import CHAT, COMPLETIONS, HELLO
from tests.server.conftest import END, THINK_END
from tests.server.schemas import BOOLEAN, SCHEMAS, SHORT, record

SEEDS = 20
FORMATS = jsonschema.Draft202012Validator.FORMAT_CHECKER
FUNCTIONS = {"f": record(x=SHORT), "天气": record(热=BOOLEAN)}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "", "parameters": parameters}}
    for name, parameters in FUNCTIONS.items()
]


def form(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def outputs_check(server, fields):
    """Gives how many were cut short."""

    def generate(case):
        name, seed = case
        ask = [{"role": "user", "content": f"Write an example of {name} in JSON."}]
        body = {"messages": ask, "temperature": 1, "seed": seed} | form(SCHEMAS[name])
        return server.get(CHAT, body | fields)["choices"][0]

    cases = [(name, seed) for name in SCHEMAS for seed in range(SEEDS)]
    with ThreadPoolExecutor(40) as pool:
        choices = list(pool.map(generate, cases))
    whole = {name: set() for name in SCHEMAS}
    for (name, _), choice in zip(cases, choices, strict=True):
        if choice["finish_reason"] == "stop":
            value = json.loads(choice["message"]["content"])
            jsonschema.validate(value, SCHEMAS[name], format_checker=FORMATS)
            whole[name].add(repr(value))
    assert len(cases) == 500 and all(len(values) > 1 for values in whole.values()), whole
    return sum(choice["finish_reason"] != "stop" for choice in choices)


def test_500_outputs_are_valid(server):
    assert {"time", "duration", "hostname"} <= set(FORMATS.checkers)  # each needs a package
    closers = server.get("/tokenize", {"prompt": '"]}'})["tokens"]
    cut = outputs_check(server, {"max_tokens": 600, "logit_bias": dict.fromkeys(closers, 2)})
    print(f"{cut} were cut short")
    assert cut <= 50


def test_a_dict_from_pydantic_gets_members_beside_empty_properties(server):
    schema = pydantic.TypeAdapter(dict[str, int]).json_schema() | {"properties": {}}
    [quote] = server.get("/tokenize", {"prompt": '"'})["tokens"]
    body = {"messages": HELLO, "temperature": 1, "seed": 0, "n": 8, "max_tokens": 600}
    choices = server.get(CHAT, body | form(schema) | {"logit_bias": {quote: 4}})["choices"]
    values = [json.loads(c["message"]["content"]) for c in choices if c["finish_reason"] == "stop"]
    assert any(values) and all(type(n) is int for value in values for n in value.values())


@on_each_device
def test_masks_change_no_bit_under_preemption(serve, device):
    body = {"prompt": "a", "temperature": 1, "max_tokens": 100, "logprobs": 0}
    bodies = [body | form(schema) | {"seed": 1, "n": 2} for schema in SCHEMAS.values()]
    roomy, tight = (serve("--devices", device, "--kv-blocks", blocks) for blocks in (999, 12))
    alone = [roomy.get(COMPLETIONS, body)["choices"] for body in bodies]
    with ThreadPoolExecutor(len(bodies)) as pool:
        batched = pool.map(lambda body: tight.get(COMPLETIONS, body)["choices"], bodies)
    assert list(batched) == alone and tight.metrics["preemptions_total"] > 0
    for schema, choices in zip(SCHEMAS.values(), alone, strict=True):
        for choice in (each for each in choices if each["finish_reason"] == "stop"):
            jsonschema.validate(json.loads(choice["text"]), schema)


@pytest.mark.parametrize(
    "spell", [lambda c: {"guided_choice": c}, lambda c: {"structured_outputs": {"choice": c}}]
)
def test_a_choice_is_one_of_the_list(server, spell):
    choices = ["yes", "yes!", "不", " no"]
    body = {"messages": HELLO, "temperature": 50, "seed": 0, "n": 64} | spell(choices)
    assert {c["message"]["content"] for c in server.get(CHAT, body)["choices"]} == set(choices)


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        (form({"items": {"uniqueItems": True}}), "response_format", '"#/items/uniqueItems"'),
        (form({}) | {"guided_choice": ["a"]}, "guided_choice", "Give one"),
        ({"response_format": {"type": "xml"}}, "response_format", "json_object"),
        ({"structured_outputs": {"grammar": "a"}}, "structured_outputs", '"grammar"'),
        ({"tools": TOOLS, "keep_markup": True}, "tools", "--chat-template"),
        ({"tool_choice": "required"}, "tool_choice", "no tool"),
    ],
)
def test_what_cannot_be_kept_to_is_refused(server, fields, param, words):
    error = server.ask(CHAT, {"messages": HELLO, "stream": True} | fields).error(400)
    assert error["param"] == param and words in error["message"]


@pytest.fixture
def under(serve, test_data):
    return lambda name: serve("--chat-template", test_data / f"chat_templates/{name}.jinja")


def calls_of(message):
    return [(call["function"]["name"], call["function"]["arguments"]) for call in message]


@pytest.mark.parametrize(
    "template",
    ["qwen2.5-instruct", "hermes-3-tool-use", "llama-3.1-instruct", "mistral-nemo-2407"]
    + ["mistral-small-2409", "qwen3", "smollm3"],
)
def test_forced_calls_stream_alike_and_are_accepted_back(under, template):
    server = under(template)
    body = {"messages": HELLO, "tools": TOOLS, "temperature": 1, "logit_bias": {END: 3}}
    body |= {"chat_template_kwargs": {"enable_thinking": False}}
    named = {"type": "function", "function": {"name": "天气"}}
    for seed, tool_choice in enumerate(["required"] * 3 + [named]):
        asked = body | {"tool_choice": tool_choice, "seed": seed}
        [choice] = server.get(CHAT, asked)["choices"]
        message, calls = choice["message"], choice["message"]["tool_calls"]
        assert (choice["finish_reason"], message["content"]) == ("tool_calls", None)
        for name, arguments in calls_of(calls):
            jsonschema.validate(json.loads(arguments), FUNCTIONS[name])
        deltas = [chunk["choices"][0]["delta"] for chunk in server.chunks(CHAT, asked)]
        streamed = []
        for piece in (call for delta in deltas for call in delta.get("tool_calls", [])):
            if "name" in piece["function"]:
                streamed.append(piece)
            else:
                streamed[-1]["function"]["arguments"] += piece["function"]["arguments"]
            assert piece["index"] == len(streamed) - 1
        assert calls_of(streamed) == calls_of(calls)

        results = [{"role": "tool", "tool_call_id": call["id"], "content": "42"} for call in calls]
        server.get(CHAT, body | {"messages": [*HELLO, message, *results], "max_tokens": 1})
    assert [name for name, _ in calls_of(calls)] == ["天气"]


def test_tool_choice_none_hides_the_tools(under):
    server = under("qwen2.5-instruct")
    bare, hidden, shown = (
        server.get(CHAT, {"messages": HELLO, "max_tokens": 1} | more)["usage"]["prompt_tokens"]
        for more in ({}, {"tools": TOOLS, "tool_choice": "none"}, {"tools": TOOLS})
    )
    assert bare == hidden < shown


@pytest.mark.parametrize("template", ["qwq-32b", "deepseek-r1-distill-qwen-32b"])
def test_reasoning_that_the_template_opened_comes_before_the_json(under, template):
    server = under(template)
    body = {"messages": HELLO, "temperature": 1, "seed": 2, "logit_bias": {THINK_END: 2}}
    body |= form(FUNCTIONS["f"]) | {"chat_template_kwargs": {"enable_thinking": True}}
    message = server.get(CHAT, body)["choices"][0]["message"]
    jsonschema.validate(json.loads(message["content"]), FUNCTIONS["f"])
    deltas = [chunk["choices"][0]["delta"] for chunk in server.chunks(CHAT, body)]
    for part in ("reasoning_content", "content"):
        assert "".join(delta.get(part, "") for delta in deltas) == message[part] != ""
    kept = server.get(CHAT, body | {"keep_markup": True})["choices"][0]["message"]
    assert "</think>" in kept["content"] and "reasoning_content" not in kept
    server.get(CHAT, {"messages": [*HELLO, message, *HELLO], "max_tokens": 1})


def test_channels_of_special_tokens_become_reasoning_and_content(serve, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "channels")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    names = ["<|channel|>", "<|end|>", "<|start|>", "<|message|>", "<|call|>", "<|return|>"]
    for token, name in zip(tokenizer["added_tokens"], names, strict=True):
        token |= {"content": name, "special": True}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    template = (
        "{% for message in messages %}<|start|>{{ message.role }}"
        "{% if message.role == 'assistant' %}<|channel|>final{% endif %}"
        "<|message|>{{ message.content }}<|end|>{% endfor %}<|start|>assistant"
    )
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    server = serve(model=folder)
    [final] = server.get("/tokenize", {"prompt": "f"})["tokens"]
    body = {"messages": HELLO, "temperature": 1, "seed": 2} | form(FUNCTIONS["f"])
    body |= {"logit_bias": {THINK_END: 2, final: -20}}
    message = server.get(CHAT, body)["choices"][0]["message"]
    jsonschema.validate(json.loads(message["content"]), FUNCTIONS["f"])
    kept = server.get(CHAT, body | {"keep_markup": True})["choices"][0]["message"]["content"]
    thought, answer = kept.split("<|end|><|start|>assistant<|channel|>final<|message|>")
    assert thought.removeprefix("<|channel|>analysis<|message|>").strip() == message["reasoning"]
    assert message["reasoning"] and answer == message["content"]

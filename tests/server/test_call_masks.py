"""Masks around and inside tool calls, on a model with random weights, which knows no format."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from tests.ranks.conftest import on_each_device
from tests.server import scripted
from tests.server.client import CHAT, COMPLETIONS, HELLO
from tests.server.conftest import END
from tests.server.schemas import BOOLEAN, SHORT, record

CALL_START = END - 3
CONTROL = END - 1
TAGGED = """\
{%- for tool in tools or [] %}{{ tool.function.name }}{% endfor %}
{%- for message in messages %}[{{ message.role }}]{{ message.content or '' }}
{%- for call in message.tool_calls or [] %}<tool_call>
<function={{ call.function.name }}>
{% for key, value in call.function.arguments | items %}<parameter={{ key }}>
{{ value if value is string else value | tojson }}
</parameter>
{% endfor %}</function>
</tool_call>{% endfor %}<|end|>{% endfor %}
{%- if add_generation_prompt %}[assistant]{% endif %}"""
TEMPLATES = {"json": scripted.TEMPLATE, "tagged": TAGGED}
FUNCTIONS = {"f": record(x=SHORT, n={"enum": [1, 2]}), "天气": record(热=BOOLEAN)}


def tool(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


ASK = {
    "messages": HELLO,
    "tools": [tool(*function) for function in FUNCTIONS.items()],
    "temperature": 1,
    "seed": 1,
}


@pytest.fixture(scope="module", params=TEMPLATES)
def server(request, serve_for_module, tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "chat.jinja"
    path.write_text(TEMPLATES[request.param])
    return serve_for_module("--chat-template", path)


def calls_check(message):
    """Gives their names."""
    calls = [call["function"] for call in message.get("tool_calls") or []]
    for call in calls:
        jsonschema.validate(json.loads(call["arguments"]), FUNCTIONS[call["name"]])
    return [call["name"] for call in calls]


@pytest.mark.parametrize("more", [{}, {"ignore_eos": True}, {"min_tokens": 90}])
def test_a_reply_with_no_call_has_the_tokens_that_it_has_with_no_mask(server, more):
    fields = {"temperature": 3, "seed": 1, "n": 8, "max_tokens": 120, "return_token_ids": True}
    fields |= {"logit_bias": {CALL_START: -100, CONTROL: 5}} | more
    masked = server.get(CHAT, ASK | fields)["choices"]
    free = server.get(COMPLETIONS, fields | {"prompt": masked[0]["prompt_token_ids"]})["choices"]
    assert [choice["token_ids"] for choice in masked] == [choice["token_ids"] for choice in free]
    assert any(CONTROL in choice["token_ids"] for choice in masked)


@on_each_device
def test_drafts_and_preemption_change_no_bit_around_calls(serve, device, tmp_path):
    """The draw after a call's first marker is made with no mask, discarded, and made again."""
    (tmp_path / "chat.jinja").write_text(TAGGED)
    flags = ("--devices", device, "--chat-template", tmp_path / "chat.jinja")
    plain, busy = serve(*flags), serve(*flags, "--speculate", 4, "--kv-blocks", 24)
    fields = {"n": 2, "max_tokens": 200, "logprobs": True, "frequency_penalty": 0.3}
    fields |= {"logit_bias": {CALL_START: 12, 70: 14}}
    bodies = [ASK | fields | {"seed": seed} for seed in range(6)]

    def logprobs(server, body):
        return [choice["logprobs"]["content"] for choice in server.get(CHAT, body)["choices"]]

    alone = [logprobs(plain, body) for body in bodies]
    with ThreadPoolExecutor(len(bodies)) as pool:
        assert list(pool.map(lambda body: logprobs(busy, body), bodies)) == alone
    assert sum(it["token"] == "<tool_call>" for reply in alone for it in reply[0]) >= len(bodies)
    assert busy.metrics["preemptions_total"] > 0 and busy.metrics["draft_tokens_accepted_total"] > 0


def test_a_call_that_opens_under_auto_fits_its_schema(server):
    fields = {"n": 16, "max_tokens": 2000, "logit_bias": {CALL_START: 4, END: 4}}
    choices = server.get(CHAT, ASK | fields)["choices"]
    assert {name for choice in choices for name in calls_check(choice["message"])} == set(FUNCTIONS)
    assert any(choice["message"]["content"] for choice in choices)


@pytest.mark.parametrize("more", [{}, {"ignore_eos": True}, {"min_tokens": 500}])
def test_a_single_call_ends_the_reply_even_if_no_end_token_may(server, more):
    fields = {"parallel_tool_calls": False, "max_tokens": 600, "logit_bias": {CALL_START: 100}}
    [choice] = server.get(CHAT, ASK | fields | more)["choices"]
    assert len(calls_check(choice["message"])) == 1 and choice["finish_reason"] == "tool_calls"


def test_only_the_allowed_tools_are_called(server):
    for name in FUNCTIONS:
        allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": name}}]}
        fields = {"n": 4, "max_tokens": 2000, "logit_bias": {CALL_START: 9, END: 9}}
        fields |= {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}
        choices = server.get(CHAT, ASK | fields)["choices"]
        assert {each for choice in choices for each in calls_check(choice["message"])} == {name}


def test_with_tools_and_a_regex_a_reply_is_calls_or_a_match(server):
    regex = r'[a-c"]{2}\n天?'
    fields = {"regex": regex, "n": 32, "max_tokens": 2000, "temperature": 3}
    fields |= {"logit_bias": {END: 9}, "chat_template_kwargs": {"enable_thinking": False}}
    fields["logit_bias"] |= dict.fromkeys(server.get("/tokenize", {"prompt": " \n"})["tokens"], -9)
    messages = [choice["message"] for choice in server.get(CHAT, ASK | fields)["choices"]]
    texts = [message["content"] for message in messages if not calls_check(message)]
    assert 0 < len(texts) < len(messages) and all(re.fullmatch(regex, text) for text in texts)
    assert not any(message["content"] for message in messages if calls_check(message))


def test_the_tools_of_public_mcp_servers_are_accepted_when_a_call_is_required(
    serve, test_data, tmp_path
):
    for name, template in TEMPLATES.items():
        # The model's context is too short for the tools' descriptions.
        (tmp_path / name).write_text(template.replace("tool | tojson", "tool.function.name"))
        server = serve("--chat-template", tmp_path / name)
        paths = sorted(test_data.glob("agents/mcp/*.json"))
        assert paths
        for path in paths:
            tools = [tool(t["name"], t["inputSchema"]) for t in json.loads(path.read_text())]
            server.get(CHAT, ASK | {"tools": tools, "tool_choice": "required", "max_tokens": 1})

"""A model that says a call as a public template writes it gets that call back."""

import contextlib
import json
import os
import re

import pytest

from tests.server import scripted

PROPERTIES = {
    "port": {"type": "string", "description": "Its name"},
    "code": {"type": "string", "description": "Digits"},
    "days": {"type": "integer", "description": "How many"},
    "units": {"type": "array", "items": {"type": "string"}, "description": "Which"},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["port"]}
FUNCTION = {"name": "get_tide", "description": "A tide table", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = {"port": 'Brest, "Zoë\'s"\n<quay> {3}', "code": "029", "days": 2, "units": ["metres"]}
ASK = {"role": "user", "content": "When is high tide?"}
CALL = {"id": "abcdefgh1", "type": "function"}
CALL |= {"function": {"name": "get_tide", "arguments": ARGUMENTS}}
CONTROL_TOKEN = re.compile(r'<\|[\w"]+\|?>|<\w+\|>|<｜[\w▁]+｜>|\[[A-Z_]+\]')
LISTING = "You can call these tools."  # where the template shows none
THINK_ENDS = {"<think>": "</think>", "<|START_THINKING|>": "<|END_THINKING|>"}
JSON = json.dumps(ARGUMENTS, ensure_ascii=False)
# What the model writes, where its template cannot show that.
UNWRITTEN = {
    "granite-3.3": f'<|tool_call|>[{{"name": "get_tide", "arguments": {JSON}}}]',
    "kimi-k2-thinking": "<|tool_calls_section_begin|><|tool_call_begin|>functions.get_tide:0"
    f"<|tool_call_argument_begin|>{JSON}<|tool_call_end|><|tool_calls_section_end|>",
    "lfm2.5-instruct": "<|tool_call_start|>[get_tide("
    + ", ".join(f"{key}={json.dumps(value)}" for key, value in ARGUMENTS.items())
    + ")]<|tool_call_end|>",
    "deepseek-r1": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>get_tide\n"
    f"```json\n{JSON}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "smollm3": scripted.call("get_tide", **ARGUMENTS),
    "gpt-oss": "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary"
    f" to=functions.get_tide <|constrain|>json<|message|>{JSON}",
}


def turn_of(answered, called):
    """What a template writes for a call, less what it writes around any answer."""
    before, after = answered.rsplit("ANSWER", 1)
    shared = re.sub(r"<[^>]*$", "", os.path.commonprefix([before, called]))
    return called[len(shared) :].rstrip().removesuffix(after.strip()).strip()


def sayer_write(folder, said, template):
    """Markup repeats itself, and a script can say it only in pieces of some widths."""
    special = CONTROL_TOKEN.findall(said)
    for width in range(5, 20):
        with contextlib.suppress(ValueError):
            return scripted.write(folder, {"": said}, template, (), special, "</s>", width)
    raise AssertionError(said)


@pytest.fixture
def run(start):
    def replies(command, folder, requests, *flags):
        process = start(command, folder, *flags)
        out, _ = process.communicate("".join(json.dumps(r) + "\n" for r in requests).encode())
        return [json.loads(line) for line in out.splitlines()]

    return replies


@pytest.fixture
def outcome(run, tmp_path):
    """Gives "parsed", "refused" or "shows no tools" for a template, and fails on a wrong reply."""
    model = scripted.write(tmp_path / "plain", {"": "Hello."})

    def model_write(path, must_show_tools):
        turns = [[], [{"content": "ANSWER"}], [{"content": "", "tool_calls": [CALL]}]]
        chats = [[ASK, *({"role": "assistant"} | m for m in turn)] for turn in turns]
        shared = {"tools": TOOLS, "chat_template_kwargs": {"eos_token": "</s>"}}
        asked = [shared | {"messages": c, "add_generation_prompt": len(c) == 1} for c in chats]
        replies = run("tokenize", model, asked, "--chat-template", path)
        prompt, answered, called = (reply.get("text", "") for reply in replies)
        if "get_tide" not in prompt or (must_show_tools and LISTING in prompt):
            return None
        said = next((text for name, text in UNWRITTEN.items() if name in path.stem.lower()), None)
        said = said or turn_of(answered, called)
        for opening, end in THINK_ENDS.items():
            if prompt.rstrip().endswith(opening):
                said = "Hm." + end + said.rpartition(end)[2]
        return sayer_write(tmp_path / path.stem, said, path.read_text())

    def find(path, must_show_tools=False):
        if not (folder := model_write(path, must_show_tools)):
            return "shows no tools"
        request = {"messages": [ASK], "tools": TOOLS, "max_tokens": 200}
        call = CALL | {"function": {"name": "get_tide", "arguments": JSON}}
        result = {"role": "tool", "tool_call_id": CALL["id"], "content": "06:10"}
        history = [ASK, {"role": "assistant", "content": None, "tool_calls": [call]}, result]
        requests = [request, request | {"messages": history, "max_tokens": 1}]
        reply, second = run("batch", folder, requests, "--threads", 1, "--kv-blocks", 2048)
        if "error" in reply:
            assert reply["error"]["param"] == "tools", path.name
            return "refused"
        [choice] = reply["choices"]
        assert choice["finish_reason"] == "tool_calls", (path.name, choice)
        assert not choice["message"]["content"], path.name
        [function] = (call["function"] for call in choice["message"]["tool_calls"])
        assert (function["name"], json.loads(function["arguments"])) == ("get_tide", ARGUMENTS)
        assert "error" not in second, (path.name, second)
        return "parsed"

    return find


def test_four_fifths_of_public_templates_are_parsed_and_none_is_misread(outcome, test_data):
    paths = test_data.glob("agents/templates/*.jinja")
    outcomes = {path.stem: outcome(path, must_show_tools=True) for path in paths}
    shown = [found for found in outcomes.values() if found != "shows no tools"]
    assert len(shown) >= 27
    assert shown.count("parsed") >= 0.8 * len(shown), outcomes


def test_calls_are_parsed_for_every_family(outcome, test_data):
    paths = {path.stem: path for path in test_data.glob("families/chat_templates/*.jinja")}
    for name in ("gpt-oss", "smollm3", "gemma-2", "deepseek-r1-distill-qwen-14b"):
        paths[name] = test_data / f"chat_templates/{name}.jinja"
    assert {name: outcome(path) for name, path in paths.items()} == dict.fromkeys(paths, "parsed")


def test_a_call_can_be_forced_in_spite_of_an_unknown_format(run, tmp_path):
    template = "{{ tools }}{% for m in messages %}{{ m.content }}{{ m.tool_calls }}{% endfor %}Bot:"
    folder = scripted.write(tmp_path / "model", {"": scripted.call("get_tide", port="A")}, template)
    request = {"messages": [ASK], "tools": TOOLS, "max_tokens": 50}
    free, forced = run("batch", folder, [request, request | {"tool_choice": "required"}])
    assert "force a call with tool_choice" in free["error"]["message"]
    [call] = forced["choices"][0]["message"]["tool_calls"]
    assert call["function"] == {"name": "get_tide", "arguments": '{"port": "A"}'}


@pytest.mark.parametrize("word", ["TEXT", "RESPONSE"])
def test_the_tags_around_an_answer_stay_out_of_the_content(run, tmp_path, word):
    start, end = f"<|START_{word}|>", f"<|END_{word}|>"
    template = "{% for m in messages %}" + start + "{{ m.content }}" + end + "{% endfor %}Bot:"
    said = f"{start}At six.{end}"
    folder = scripted.write(tmp_path / "model", {"": said}, template, markers=(start, end))
    request = {"messages": [ASK], "max_tokens": 20}
    replies = run("batch", folder, [request, request | {"keep_markup": True}], "--threads", 1)
    assert [reply["choices"][0]["message"]["content"] for reply in replies] == ["At six.", said]

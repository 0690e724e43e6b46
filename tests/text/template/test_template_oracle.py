"""Chat templates against transformers and its Jinja, through `troupe tokenize`."""

import copy
import functools
import json
import random
import re
import struct
import subprocess
import unicodedata
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tests.text.template.conversations import CONVERSATIONS, calls, result

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
HELLO = [{"role": "user", "content": "Hi"}]
SILENCE = [{"role": "user", "content": ""}]  # for templates that print no messages
VARIABLES = {
    "text": "Héllo, 世界 😀!",
    "numbers": [3, 1, 4, 1, 5, 9],
    "person": {"name": "Zoë", "age": 30, "tags": ["a", "b"], "height": 1.7, "boss": None},
    "people": [
        {"name": "Bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "al", "age": 25},
        {"name": "Cy", "age": 30},
    ],
    "schema": {"type": "array", "items": {"enum": [1, 2.0, True]}},
}
EXPRESSIONS = [
    line
    for line in Path(__file__).with_name("expressions.txt").read_text("utf-8").splitlines()
    if line and not line.startswith("#")
]
TAGS = [
    # White space
    "a\n  {% if 1 %}\n b\n\t{% endif %}  \nc\n",
    "  {% if 1 %}a{% endif %} {% if 1 %}b{% endif %}\n  {{ 1 }}\n  {# c #}\nd\n\n",
    "a \n {%- if 1 -%} \n b \u3000{{- 1 -}}\xa0 c {#- x -#} d{% endif %}",
    "  {%+ if 1 +%}\na\n  {#+ x +#}\n{{+ 1 }}{% endif %}",
    "{% if 1 %}\n  {% if 1 %}\n\n  {% endif %}\n{% endif %}{{ 1 }}  {% if 1 %}{% endif %}",
    "a\r\nb\rc{{ 'd\r\ne\\\nf' }}\r\n",
    "{ { } }} %} #} {",
    "a {% raw %}\n{{ b }} {% if %}\n  {% endraw %}\nc {%- raw -%} d {%- endraw -%} e",
    "{{ {'a': {'b': 1}} }}{{ 3 -}} {{ 5 - 1 }}{% if 5 % 2 %}x{% endif %}{##}",
    "",
    # Branches and loops
    "{% for n in range(4) %}{% if n == 0 %}a{% elif n == 1 %}b{% elif n == 2 %}c{% else %}d"
    "{% endif %}{% endfor %}",
    "{% if 0 %}{% else %}{% if 0 %}a{% endif %}b{% endif %}{% if 0 %}{{ 1 | nope }}{% endif %}",
    "{% for n in 'aé😀' %}{{ [n, loop.index, loop.index0, loop.revindex, loop.revindex0,"
    " loop.first, loop.last, loop.length, loop.previtem, loop.nextitem, loop.depth] }}{% endfor %}",
    "{% for n in numbers if n > 2 %}{{ loop.index }}/{{ loop.length }}:{{ n }}{{ loop.last }}"
    "{{ loop.cycle('x', 'y') }}{{ loop.changed(n is odd) }} {% endfor %}",
    "{% set ns = namespace(done=false) %}{% for n in numbers if not ns.done %}{{ n }}"
    "{% set ns.done = n == 4 %}{% endfor %}",
    "{% for k, v in person.items() %}{{ k }}={{ v }} {% endfor %}{% for k in person %}{{ k }}"
    "{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}{% for n in 1, 2 %}{{ n }}"
    "{% endfor %}",
    "{% for n in missing %}a{% else %}b{% endfor %}{% for n in [1] %}c{% else %}d{% endfor %}"
    "{% for n in [1] %}{% break %}{% else %}e{% endfor %}",
    "{% for a in range(3) %}{% for b in range(9) %}{% if b == 1 %}{% continue %}{% elif b == 3 %}"
    "{% break %}{% endif %}{{ a }}{{ b }} {% endfor %}{{ loop.index }};{% endfor %}",
    "{% set g = numbers | select('odd') %}{{ g | first }}{{ g | list }}{{ g | list }}",
    # Scopes
    "{% set x = 1 %}{% for n in [1, 2] %}{{ x }}{% set x = x + n %}{{ x }}{% endfor %}{{ x }}{{n}}",
    "{% for n in [1, 2] %}{% if n == 1 %}{% set y = 5 %}{% endif %}[{{ y }}]{% endfor %}",
    "{% if 1 %}{% set a, b = 1, 2 %}{% endif %}{{ a }}{{ b }}{% set text = text[0] %}{{ text }}",
    "{% set a = 1 %}{% with a = 2, b = a %}{{ a }}{{ b }}{% set c = 3 %}{% endwith %}{{a}}{{c}}",
    "{% set a | upper | trim %} x{% set b = 1 %}{{ b }} {% endset %}[{{ a }}{{ b }}]",
    "{% filter replace('a', 'b') | upper %}a{{ 'ac' }}{% endfilter %}",
    "{% generation %}\n{% set a = 1 %}{{ a }}\n{% endgeneration %}[{{ a }}]",
    "{% set a = 'x' ~ 'y' %}{% set b = a ~ 1 %}{% set c = a ~ 2 %}{{ [a, b, c, b ~ b, a] }}",
    # A variable of the template's hides the caller's from the start of its scope
    "{% for n in [1] %}[{{ text }}]{% endfor %}{% set text = 1 %}{{ text }}",
    "{% macro f() %}[{{ text }}{{ numbers }}]{% endmacro %}{{ f() }}{% set text, a = 1, 2 %}",
    "{% for n in [1] %}{{ text }}{% endfor %}{% if 1 %}{% set text = 1 %}{% endif %}",
    "{% if 0 %}{{ text }}{% endif %}{% for n in [1] %}{{ text }}{% endfor %}{% set text = 1 %}",
    "{% for n in [1, 2] %}{% with %}[{{ text }}]{% endwith %}{% set text = n %}{% endfor %}",
    "{% for n in [1] %}{% with %}{{ text }}{% endwith %}{% set text = n %}{% endfor %}{{ text }}",
    "{% for text in [1] %}{% with %}{{ text }}{% endwith %}{% set text = 2 %}{% endfor %}",
    "{% macro f(text) %}{% with %}{{ text }}{% endwith %}{% set text = 2 %}{% endmacro %}{{f(1)}}",
    "{% set text %}[{{ text }}]{% endset %}{{ text }}",
    # Macros
    "{% macro f(a, b=a ~ '!', c=none) %}{{ [a, b, c] }}{% endmacro %}"
    "{{ f(1) }}{{ f(1, c=3) }}{{ f() }}{{ f(*[1, 2], **{'c': 3}) }}{{ f(1) | length }}",
    "{% macro f(n) %}{{ n }}{{ g(n - 1) if n }}{% endmacro %}{% macro g(n) %}{{ f(n) }}{{ late }}"
    "{% endmacro %}{% set late = '.' %}{{ f(3) }}",
    "{% macro f() %}[{{ n }}]{% set x = 2 %}{% endmacro %}{% for n in [1] %}{{ f() }}{{ x }}"
    "{% endfor %}",
    "{% macro f(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(1, 2, b=3) }}{{ f() }}",
    "{% macro f(a) %}<{{ caller(a) }}>{% endmacro %}{% call(x) f(1) %}{{ x }}{{ text }}"
    "{% endcall %}",
]
MISTAKES = [
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(b=2) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, a=2) }}",
    "{% for a, b in [[1]] %}{% endfor %}",
    "{% for a in none %}{% endfor %}",
    "{% set person.name = 1 %}",
    "{% set 1 = 1 %}",
    "{% if 1 %}",
    "{% if 1 %}{% endfor %}",
    "{% endif %}",
    "{% break %}",
    "{% include 'a' %}",
    "{# open",
    "{% raw %} open",
    "{{ 'open }}",
    "{{ 1 ",
    "{{ }}",
]


@pytest.fixture(scope="module")
def tokenizer_json():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(TOKENS.values()))
    return tokenizer.to_str()


def transformers_render(tokenizer, request):
    """The prompt, or None if the template raises."""
    variables = {"add_generation_prompt": True} | request.get("chat_template_kwargs", {})
    try:
        return tokenizer.apply_chat_template(
            request["messages"], tools=request.get("tools"), tokenize=False, **variables
        )
    except Exception:  # a template can end in any of Python's errors
        return None


def troupe_render(troupe, folder, requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    done = subprocess.run([troupe, "tokenize", folder], input=lines.encode(), capture_output=True)
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(replies) == len(requests), done.stderr.decode()
    assert done.returncode == any("error" in reply for reply in replies), done.stderr.decode()
    return replies


def is_left_out(tokenizer, request, error_text):
    """Whether the part that Troupe names makes no mark on the prompt of transformers."""
    changed = copy.deepcopy(request)
    key, index = re.search(r"(messages|tools)\[(\d+)\]", error_text).groups()
    part = changed[key][int(index)]
    if key == "tools":
        part["function"]["name"] = "Qqq"
    elif "a call's arguments" in error_text:
        for call in part["tool_calls"]:
            call["function"]["arguments"] = '{"Qqq": 1}'
    elif "a call" in error_text:
        part["tool_calls"][-1]["function"]["name"] = "Qqq"
    else:
        part["content"] = "Qqq"
    return "Qqq" not in transformers_render(tokenizer, changed)


@pytest.fixture
def compare(troupe, tokenizer_json, tmp_path):
    """compare(files, requests) checks both sides on one folder, and gives the prompts.
    Transformers gets each request as `fit` gives it."""

    def run(files, requests, fit=lambda request: request):
        files = {"tokenizer.json": tokenizer_json, "tokenizer_config.json": TOKENS} | files
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / name).write_bytes(text.encode())
        tokenizer = PreTrainedTokenizerFast.from_pretrained(tmp_path)

        # Some templates print the date, which may change while the test runs.
        fitted = [fit(request) for request in requests]
        before = [transformers_render(tokenizer, request) for request in fitted]
        replies = troupe_render(troupe, tmp_path, requests)
        for request, expected, reply in zip(fitted, before, replies, strict=True):
            error_text = reply.get("error", {}).get("message", "")
            if re.search("template (leaves out|does not show)", error_text):
                assert is_left_out(tokenizer, request, error_text), error_text
                continue
            if reply.get("text") != expected:
                assert reply.get("text") == transformers_render(tokenizer, request), reply
            if expected is None:
                assert "chat template, line " in reply["error"]["message"]
        return before

    return run


def with_variables(variables):
    return [{"messages": SILENCE, "chat_template_kwargs": variables}]


def fitted(name, request):
    """What Troupe changes in a request even with keep_markup."""
    messages = [dict(message) for message in request["messages"]]
    for message in messages:
        if message["role"] == "developer" and name != "gpt-oss":
            message["role"] = "system"
        if "tool_calls" in message and name.startswith("deepseek-r1"):
            message["content"] = message["content"] or None
        else:
            message["content"] = message["content"] or ""
    users = [message for message in messages if message["role"] == "user"]
    loses_system = name in ("mistral-nemo-2407", "mistral-small-2409")
    if loses_system and users and messages[0]["role"] == "system":
        users[-1]["content"] = messages.pop(0)["content"] + "\n\n" + users[-1]["content"]
    return request | {"messages": messages}


FAMILY_TEMPLATES = [
    *(f"families/chat_templates/{name}" for name in ("gemma-4", "glm-4.5", "qwen3-coder")),
    "families/chat_templates/ministral-3-reasoning",
    "agents/templates/ibm-granite-granite-3.3-2B-Instruct",
    "agents/templates/trl-phi3",
]


def test_real_templates_render_as_in_transformers(compare, test_data):
    paths = sorted((test_data / "chat_templates").glob("*.jinja"))
    assert paths
    for path in [*paths, *(test_data / f"{name}.jinja" for name in FAMILY_TEMPLATES)]:
        print(path.name)  # shown if it fails
        untouched = [request | {"keep_markup": True} for request in CONVERSATIONS]
        files = {"chat_template.jinja": path.read_bytes().decode()}
        prompts = compare(files, untouched, functools.partial(fitted, path.stem))
        assert sum(prompt is not None for prompt in prompts) >= 4


PARTS = "{% for part in m.content %}{{ part.text }}{% endfor %}"
CONTENT_FORMS = {
    "parts": (PARTS, {"system", "user", "assistant"}),
    "first part": ("{{ m.content[0]['text'] | trim }}", {"system", "user", "assistant"}),
    "parts of the user": (
        "{% if m.role == 'user' %}" + PARTS + "{% else %}{{ m.content }}{% endif %}",
        {"user"},
    ),
    "either": ("{{ m.content if m.content is string else m.content[0].text ~ '!' }}", set()),
}


@pytest.mark.parametrize(("content", "roles"), CONTENT_FORMS.values(), ids=CONTENT_FORMS)
def test_a_template_that_reads_only_parts_gets_parts(troupe, compare, tmp_path, content, roles):
    def wrap(message, roles):
        parts = [{"type": "text", "text": message["content"]}]
        return message | {"content": parts} if message["role"] in roles else message

    template = "{% for m in messages %}<s>{{ m.role }}:" + content + "{% endfor %}"
    turns = [("system", "Rule "), ("user", "Ask </s>"), ("assistant", "Reply"), ("user", "More")]
    messages = [{"role": role, "content": text} for role, text in turns]
    fit = {"messages": [wrap(message, roles) for message in messages]}
    [expected] = compare({"chat_template.jinja": template}, [{"messages": messages}], lambda _: fit)
    as_parts = {"messages": [wrap(message, dict(turns)) for message in messages]}
    for reply in troupe_render(troupe, tmp_path, [{"messages": messages}, as_parts]):
        assert reply["text"] == expected and "Ask </s>" in expected
        assert 257 not in reply["tokens"]  # </s>, which only the user wrote


def test_calls_in_openais_form_are_converted_if_the_format_is_known(
    troupe, compare, test_data, tmp_path
):
    arguments = {"city": "東京"}
    theirs, ours = (
        {"messages": [*HELLO, calls(*given, content=content), result(0, "21")]}
        for given, content in (([json.dumps(arguments)], None), ([arguments], ""))
    )
    for name in ("qwen2.5-instruct", "llama-3.1-instruct", "mistral-nemo-2407"):
        template = (test_data / f"chat_templates/{name}.jinja").read_text()
        [expected] = compare({"chat_template.jinja": template}, [ours])
        assert troupe_render(troupe, tmp_path, [theirs])[0]["text"] == expected
    template = (test_data / "chat_templates/deepseek-r1-distill-qwen-14b.jinja").read_text()
    assert "city" in compare({"chat_template.jinja": template}, [theirs])[0]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression_prints_as_in_jinja(compare, expression):
    (prompt,) = compare(
        {"chat_template.jinja": f"<{{{{ {expression} }}}}>"}, with_variables(VARIABLES)
    )
    # One error in a list of cases would hide the others.
    assert prompt is not None or not (expression.startswith("[") and expression.endswith("]"))


@pytest.mark.parametrize("template", TAGS)
def test_tags_run_as_in_jinja(compare, template):
    assert compare({"chat_template.jinja": template}, with_variables(VARIABLES)) != [None]


@pytest.mark.parametrize("template", MISTAKES)
def test_mistakes_fail_as_in_jinja(compare, template):
    assert compare({"chat_template.jinja": template}, with_variables(VARIABLES)) == [None]


def test_every_kind_of_value_passes_the_same_tests(compare):
    values = (
        "missing, none, true, false, 0, 1, 0.5, '', 'a', [], [1], (1,), {}, {'a': 1}, range(2),"
        " {}.keys(), [] | select, namespace(), range, 'a'.upper"
    )
    tests = (
        "boolean callable defined false float integer iterable mapping none number sequence"
        " string true undefined"
    )
    row = ", ".join(f"v is {test}" for test in tests.split())
    template = f"{{% for v in [{values}] %}}{{{{ [not v, {row}] }}}}\n{{% endfor %}}"
    assert compare({"chat_template.jinja": template}, with_variables({})) != [None]


def test_reals_print_with_pythons_digits(compare):
    dice = random.Random(1)
    reals = [2.0**power for power in range(-1074, 1024)]
    reals += [round(dice.uniform(-1000, 1000), dice.randrange(8)) for _ in range(2000)]
    patterns = (dice.getrandbits(63) % 0x7FF0000000000000 for _ in range(2000))
    reals += [struct.unpack("d", struct.pack("Q", bits))[0] for bits in patterns]
    template = "{% for real in reals %}{{ real }} {{ real | round(2) }}\n{% endfor %}"
    assert compare({"chat_template.jinja": template}, with_variables({"reals": reals})) != [None]


def test_characters_change_case_and_print_as_in_python(compare):
    # Unicode 3.2's characters, so that the age of neither side's tables matters.
    known = unicodedata.ucd_3_2_0
    points = [*range(1, 0x3400), *range(0xF900, 0x10500)]
    text = "".join(chr(point) for point in points if known.category(chr(point)) != "Cn")
    template = "{% for c in text %}{{ [c, c.upper(), c.lower(), c.isspace()] }}\n{% endfor %}"
    assert compare({"chat_template.jinja": template}, with_variables({"text": text})) != [None]


SHOW_TOKENS = "{{ [bos_token, eos_token, pad_token, image_token, add_bos_token] }}"
NAMED = [{"name": name, "template": name} for name in ("rag", "tool_use", "default")]
FOLDERS = {
    "field": {"tokenizer_config.json": {"chat_template": "field"}},
    "file beats field": {
        "tokenizer_config.json": {"chat_template": NAMED},
        "chat_template.jinja": "file",
    },
    "named list": {"tokenizer_config.json": {"chat_template": NAMED}},
    "named files": {
        "chat_template.jinja": "default",
        "additional_chat_templates/tool_use.jinja": "tool_use",
    },
    "token forms": {
        "chat_template.jinja": SHOW_TOKENS,
        "tokenizer_config.json": {
            "bos_token": {"__type": "AddedToken", "content": "<s>"},
            "eos_token": "</s>",
            "pad_token": None,
            "add_bos_token": False,
            "extra_special_tokens": {"image_token": "<s>"},
        },
    },
    "map beats an old config": {
        "chat_template.jinja": SHOW_TOKENS,
        "special_tokens_map.json": {"bos_token": {"content": "</s>"}, "pad_token": "<s>"},
    },
    "a new config beats the map": {
        "chat_template.jinja": SHOW_TOKENS,
        "tokenizer_config.json": TOKENS | {"added_tokens_decoder": {}},
        "special_tokens_map.json": {"bos_token": "</s>", "pad_token": "<s>"},
    },
}


@pytest.mark.parametrize("files", FOLDERS.values(), ids=FOLDERS)
def test_templates_and_tokens_come_from_the_same_files(compare, files):
    with_tools = {"tools": [{"type": "function"}], "keep_markup": True}
    requests = [{"messages": SILENCE}, {"messages": SILENCE} | with_tools]
    assert None not in compare(files, requests + with_variables({"bos_token": "mine"}))

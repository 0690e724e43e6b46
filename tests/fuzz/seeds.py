"""Writes the inputs that a fuzzer starts from: python -m tests.fuzz.seeds TARGET FOLDER"""

import json
import os
import random
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

from tests.server.schemas import SCHEMAS
from tests.server.test_combined_schemas import random_regex, random_schema
from tests.text.tokenizer_cases import TRAINED, awkward_texts


def safetensors_files():
    tensors = {"matrix": np.ones((2, 3), np.float16), "vector": np.ones(5, np.float32)}
    yield safetensors.numpy.save(tensors, {"format": "pt"})
    yield safetensors.numpy.save(tensors | {"empty": np.ones((0, 2)), "ids": np.arange(2)})


def tokenizers_with_texts():
    for seed, train in enumerate(TRAINED.values()):
        texts = awkward_texts(seed, 20)
        yield f"{train(280, texts).to_str()}\0<|start|>{''.join(texts)[:300]}".encode()


def templates():
    expressions = Path(__file__).parent.parent / "text/template/expressions.txt"
    for line in expressions.read_text().splitlines():
        yield f"{{% set m = messages[1].content %}}{{{{ {line} }}}}".encode()
    if data := os.environ.get("TROUPE_TEST_DATA"):
        yield from map(Path.read_bytes, Path(data, "chat_templates").iterdir())


def request_bodies():
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    named = {"name": "f", "description": "d"}
    function = {"type": "function", **named, "parameters": schema, "strict": True}
    hello = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turns = [hello, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "1"}]
    yield {"messages": turns, "tools": [{"type": "function", "function": named}], "stop": ["a"]}
    yield {"prompt": [[1, 2], "a"], "logit_bias": {"1": 5}, "structured_outputs": {"json": schema}}
    yield {"prompts": ["a"], "max_new_tokens": 5, "do_sample": False}

    stored = "0" * 32
    output = {"type": "function_call_output", "call_id": "c", "output": hello["content"]}
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    made = {"type": "function_call", "call_id": "c", "arguments": "", "status": "incomplete"}
    yield {"input": [output], "previous_response_id": f"resp_{stored}", "instructions": "a"}
    yield {"input": [hello, {"id": f"fc_{stored}_1"}, output], "reasoning": {"effort": "low"}}
    yield {"input": [thought, made | {"name": "f", "namespace": "n"}, output], "store": False}
    yield {"input": "a", "text": {"format": {"type": "json_schema", "schema": schema}}}
    yield {
        "input": "a",
        "tools": [function, {"type": "namespace", "name": "n", "tools": [function]}],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [function]},
        "metadata": {"a": "b"},
    }

    use = {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": hello["content"]}
    reply = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, use]}
    yield {
        "system": hello["content"],
        "messages": [hello, reply, {"role": "user", "content": [result]}],
        "tools": [named | {"input_schema": schema}],
        "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "output_config": {"format": {"type": "json_schema", "schema": schema}},
        "max_tokens": 2000,
    }


def templates_with_replies():
    arguments = '{"s": "a\\u00e9", "l": [1.5, {"k": null}]}'
    each = "{% for k, v in f.arguments | items %}"
    calls = {
        "<c>{{ f | tojson }}</c>": f'<c>{{"name": "f", "arguments": {arguments}}}</c>',
        "{{ f | tojson }}": f'{{"name": "f", "arguments": {arguments}}}',
        "[C]{{ f.name }}[I]{{ c.id }}[A]{{ f.arguments | tojson }}": f"[C]f[I]1[A]{arguments}",
        "<c>{{ f.name }}" + each + "<k>{{ k }}<v>{{ v }}</v>{% endfor %}</c>": (
            "<c>f<k>s<v>a</v><k>l<v>[1, 'b']</v><k>x<v>None</v></c>"
        ),
        "<c>{{ f.name }}(" + each + "{{ k }}={{ v | tojson }},{% endfor %})</c>": (
            "<c>f(s='a\\x41', l=[True])</c>"
        ),
    }
    turns = "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
    for call, reply in calls.items():
        template = turns + "{% set f = c.function %}" + call + "{% endfor %}{% endfor %}"
        yield f"{template}\0{reply} Done.".encode()
        yield f"{{# </think> #}}{template}\0<think>Hm.{reply}".encode()


def schemas():
    combined = [random_schema(random.Random(seed), 2) for seed in range(100)]
    return [json.dumps(schema).encode() for schema in [*SCHEMAS.values(), *combined]]


SEEDS = {
    "reply": templates_with_replies,
    "safetensors": safetensors_files,
    "tokenizer": tokenizers_with_texts,
    "template": templates,
    "schema": schemas,
    "regex": lambda: [random_regex(random.Random(seed)).encode() for seed in range(50)],
    "json_repair": lambda: [rb'{"a\ud83d": ["\ud83d\ude00\\", 18446744073709551615, -1.5e999]}'],
    "request": lambda: [json.dumps(body).encode() for body in request_bodies()],
    "link": lambda: [bytes(1024)],
}

if __name__ == "__main__":
    target, folder = sys.argv[1:]
    for index, seed in enumerate(SEEDS[target]()):
        Path(folder, f"seed-{index}").write_bytes(seed)

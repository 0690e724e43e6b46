"""A Messages request makes the very prompt that the same conversation makes as a chat request."""

import copy
import itertools
import json
import random

import pytest

from tests.server.client import CHAT, HELLO
from tests.server.messages_client import (
    COUNT,
    MESSAGES,
    assistant,
    blocks_make,
    count_of,
    error_of,
    message_of,
    system,
    user,
)
from tests.server.scripted import TEMPLATE

BLOCK_SIZE = 4  # fewer tokens than those that end every prompt
IDS = """{% if message.role == 'tool' %} {{ message.tool_call_id }} of
{%- for each in messages %}{% for call in each.tool_calls or [] %} {{ call.id }}{% endfor %}
{%- endfor %}{% endif %}"""
DETAILED_TEMPLATE = "{{ reasoning_effort }} {{ enable_thinking }}" + TEMPLATE.replace(
    "{{ message.role }}", "{{ message.role }}" + IDS + "{{ ':' }}"
).replace("<|im_start|>assistant", "<|im_start|>assistant:")
WORDS = ["a", "Two words", '"', "\\n", "\n", "北京", "🦙", "{}", "<|im_end|>", "</think>", "\0"]
CACHED = {"cache_control": {"type": "ephemeral"}}
SALTS = itertools.count()


@pytest.fixture(scope="module")
def server(serve_script):
    return serve_script({"": "Yes."}, "--block-size", BLOCK_SIZE, template=DETAILED_TEMPLATE)


def prompts_compare(server, body, chat):
    """The prompts are the same if one finds all the blocks of the other in the prefix cache."""
    shared = {"max_tokens": 1, "cache_salt": str(next(SALTS))}
    count = server.get(CHAT, chat | shared)["usage"]["prompt_tokens"]
    cached = message_of(server, body | shared)["usage"]["cache_read_input_tokens"]
    assert (count_of(server, body), cached) == (count, (count - 1) // BLOCK_SIZE * BLOCK_SIZE), body


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def tool(name, **more):
    return {"name": name, "input_schema": {"type": "object"}, **more}


def function(name, **more):
    return {
        "type": "function",
        "function": {"name": name, **more, "parameters": {"type": "object"}},
    }


def use(id, name="f", input=None):
    return {"type": "tool_use", "id": id, "name": name, "input": input or {}}


def chat_call(id, name="f", input=None):
    arguments = json.dumps(input or {})
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(id, *content, **more):
    return {"type": "tool_result", "tool_use_id": id, "content": blocks_make(content), **more}


class Conversation:
    """A random conversation in both forms. The Messages form varies in ways that mean nothing."""

    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.body, self.chat = {"messages": []}, {"messages": []}
        if texts := self.texts(0):
            self.body["system"] = self.content(blocks_make(texts))
            self.chat["messages"].append(said("system", "\n".join(texts)))
        names = self.draw.sample("fgh", self.draw.randint(0, 3))
        self.body["tools"] = [tool(name, description=name * 2) | CACHED for name in names]
        self.chat["tools"] = [function(name, description=name * 2) for name in names]
        self.user_add([])
        for _ in range(self.draw.randint(0, 4)):
            self.user_add(self.assistant_add())

    def texts(self, least):
        count = self.draw.randint(least, 2)
        return ["x" + "".join(self.draw.choices(WORDS, k=2)) + "y" for _ in range(count)]

    def content(self, blocks):
        if len(blocks) == 1 and blocks[0]["type"] == "text" and self.draw.random() < 0.5:
            return blocks[0]["text"]
        return [block | self.draw.choice([{}, CACHED]) for block in blocks]

    def turn_add(self, role, blocks):
        """Gives the index of the block that opens the turn's last message."""
        cut = self.draw.randrange(len(blocks))
        for part in filter(None, (blocks[:cut], blocks[cut:])):
            self.body["messages"].append(said(role, self.content(part)))
        return cut

    def user_add(self, ids):
        outputs = {id: self.texts(0) for id in ids}
        texts = self.texts(0 if ids else 1)
        results = [result(id, *output) for id, output in outputs.items()]
        self.turn_add("user", self.interleave(results, blocks_make(texts)))
        for id, output in outputs.items():
            self.chat["messages"].append(said("tool", "\n".join(output), tool_call_id=id))
        self.chat["messages"] += [said("user", "\n".join(texts))] if texts else []

    def assistant_add(self):
        ids = [f"toolu_{self.draw.getrandbits(32)}" for _ in range(self.draw.randint(0, 3))]
        values = [0.1, -(2**63), 1e300, None, "北京\n", [{"b": True}]]
        calls = [(id, self.draw.choice("fg"), {"k": self.draw.choice(values)}) for id in ids]
        thoughts, texts = self.texts(0), self.texts(0 if ids else 1)
        thinking = [{"type": "thinking", "thinking": each, "signature": "s"} for each in thoughts]
        blocks = self.interleave(thinking, blocks_make(texts), [use(*each) for each in calls])
        cut = self.turn_add("assistant", blocks)
        joined = {"text": "", "thinking": ""}
        for index, block in enumerate(blocks):
            if (kind := block["type"]) in joined:
                is_apart = joined[kind] and (index == cut or blocks[index - 1]["type"] == kind)
                joined[kind] += ("\n" if is_apart else "") + block[kind]
        more = {"tool_calls": [chat_call(*each) for each in calls]}
        more |= {"reasoning_content": joined["thinking"]}
        self.chat["messages"].append(said("assistant", joined["text"], **more))
        return ids

    def interleave(self, *lists):
        turns = [iterator for each in lists for iterator in [iter(each)] * len(each)]
        self.draw.shuffle(turns)
        return [next(iterator) for iterator in turns]


def test_random_conversations_make_the_prompt_of_their_chat(server):
    for seed in range(100):
        conversation = Conversation(seed)
        prompts_compare(server, conversation.body, conversation.chat)


def places_of(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_of(value[key])


def test_a_wrong_value_anywhere_is_served_or_refused(server):
    statuses = []
    for seed in range(400):
        draw = random.Random(seed)
        body = Conversation(seed).body if seed % 2 else draw.choice(list(CASES.values()))[0]
        body = json.loads(json.dumps({"messages": HELLO} | body))
        parent, key = draw.choice(list(places_of(body)))
        other, other_key = draw.choice(list(places_of(body)))
        wrong = [None, True, -1, "", "\0", [], [[]], {}, copy.deepcopy(other[other_key])]
        parent[key] = draw.choice(wrong)
        answer = server.ask(COUNT, body)
        assert answer.status == 200 or error_of(answer, 400), body
        statuses.append(answer.status)
    assert min(statuses.count(200), statuses.count(400)) > 50


def reference(name):
    return {"type": "tool_reference", "name": name}


def chat_of(*messages, **fields):
    return {"messages": list(messages), **fields}


ASKED = [*HELLO, assistant(use("1"))]
CHAT_ASKED = [*HELLO, said("assistant", "", tool_calls=[chat_call("1")])]
DEFERRED = [tool("f"), tool("g", defer_loading=True), tool("h", defer_loading=True)]
NUMBERS = [{"0.10": '"1.50', "a": [0.1, -19.99, 0.1 + 0.2, 1 / 3, 100.0, 1.1e-7, 2**62, True]}]
CASES = {
    "what Claude Code sends": (
        {
            "system": blocks_make(["x-anthropic-billing-header: cc_version=1;", "Be brief."]),
            "messages": [user("Hello"), system({"type": "text", "text": "A note"} | CACHED)],
            "metadata": {"user_id": "a"},
            "thinking": {"type": "adaptive", "display": "omitted"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            "output_config": {"effort": "high"},
        },
        chat_of(
            said("system", "Be brief."), *HELLO, said("system", "A note"), reasoning_effort="high"
        ),
    ),
    "instructions after the billing line": (
        {"system": blocks_make(["x-anthropic-billing-header: a\nBe brief."])},
        chat_of(said("system", "x-anthropic-billing-header: a\nBe brief."), *HELLO),
    ),
    "a first system message": (
        {"system": "One", "messages": [system("Two"), *HELLO]},
        chat_of(said("system", "One\nTwo"), *HELLO),
    ),
    "a system message after a result": (
        chat_of(*ASKED, user(result("1", "Done")), system("A note")),
        chat_of(*CHAT_ASKED, said("tool", "Done", tool_call_id="1"), said("system", "A note")),
    ),
    "system messages for one turn": (
        chat_of(
            *HELLO,
            system("Old") | {"clear_at": "next_user_message", "output_config": {"effort": "low"}},
            user("More"),
            system("New") | {"clear_at": "next_user_message"},
        ),
        chat_of(said("user", "Hello\nMore"), said("system", "New"), reasoning_effort="low"),
    ),
    "a tool that failed": (
        chat_of(*ASKED, user(result("1", "No disk", is_error=True))),
        chat_of(*CHAT_ASKED, said("tool", "Error:\nNo disk", tool_call_id="1")),
    ),
    "redacted thinking": (
        chat_of(*HELLO, assistant({"type": "redacted_thinking", "data": "a"}, "Hi"), *HELLO),
        chat_of(*HELLO, said("assistant", "Hi"), *HELLO),
    ),
    "a final answer": (
        chat_of(*HELLO, assistant("It is certainly")),
        chat_of(*HELLO, said("assistant", "It is certainly"), continue_final_message=True),
    ),
    "an empty final answer": (chat_of(*HELLO, assistant("")), chat_of(*HELLO)),
    "a final call": (chat_of(*ASKED), chat_of(*CHAT_ASKED)),
    **{
        f"a budget of {budget}": (
            {"thinking": {"type": "enabled", "budget_tokens": budget}},
            {"reasoning_effort": effort},
        )
        for budget, effort in {4095: "low", 4096: "medium", 16384: "high"}.items()
    },
    "a budget beside an effort": (
        {
            "thinking": {"type": "enabled", "budget_tokens": 1024},
            "output_config": {"effort": "max"},
        },
        {"reasoning_effort": "max"},
    ),
    "thinking off": (
        {"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}},
        {"reasoning_effort": "none"},
    ),
    "examples of input": (
        {"tools": [tool("f", description="Adds", input_examples=[{"a": 1}])]},
        {"tools": [function("f", description='Adds\n\nExamples of input: [{"a": 1}]')]},
    ),
    "numbers in examples": (
        {"tools": [tool("f", input_examples=NUMBERS)]},
        {"tools": [function("f", description=f"Examples of input: {json.dumps(NUMBERS)}")]},
    ),
    "a deferred tool that is chosen": (
        {"tools": DEFERRED, "tool_choice": {"type": "tool", "name": "h"}},
        {"tools": [function("f"), function("h")], "tool_choice": function("h")},
    ),
    "a deferred tool that a search finds": (
        chat_of(
            *ASKED, user(result("1", {"type": "tool_reference", "tool_name": "h"})), tools=DEFERRED
        ),
        chat_of(
            *CHAT_ASKED,
            said("tool", "The tool h is loaded.", tool_call_id="1"),
            tools=[function("f"), function("h")],
        ),
    ),
    "tools that come and go": (
        chat_of(
            *HELLO,
            system(
                {"type": "tool_addition", "tool": reference("g")},
                {
                    "type": "tool_addition",
                    "tool": {"type": "tool_definition", "definition": tool("i")},
                },
                {"type": "tool_removal", "tool": reference("f")},
            ),
            tools=DEFERRED,
        ),
        {"tools": [function("g"), function("i")]},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_case_makes_the_prompt_of_its_chat(server, name):
    prompts_compare(server, *({"messages": HELLO} | body for body in CASES[name]))


def test_a_value_of_the_wrong_type_is_not_dropped(server):
    for name, body in {
        "budget_tokens": {"thinking": {"type": "enabled", "budget_tokens": "20000"}},
        "is_error": chat_of(*ASKED, user(result("1", "No disk", is_error="true"))),
        "input_examples": {"tools": [tool("f", input_examples={"a": 1})]},
        "defer_loading": {"tools": [tool("f", defer_loading=1)]},
    }.items():
        assert name in error_of(server.ask(MESSAGES, {"messages": HELLO} | body), 400)["message"]


def test_sampling_fields_draw_the_tokens_that_a_chat_draws(server):
    body = {"messages": HELLO, "max_tokens": 20, "ignore_eos": True, "temperature": 300, "seed": 1}
    texts = set()
    for more in ({}, {"seed": 2}, {"top_k": 9}, {"top_p": 0.5}, {"temperature": 0}):
        fields = body | more | {"chat_template_kwargs": {"enable_thinking": False}}
        [block] = server.get(MESSAGES, fields)["content"]
        assert block["text"] == server.get(CHAT, fields)["choices"][0]["message"]["content"]
        texts.add(block["text"])
    assert len(texts) == 5

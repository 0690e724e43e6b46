"""Seeded schemas that combine every keyword, and seeded regular expressions, against the jsonschema
library and Python's own matcher."""

import json
import random
import re

import jsonschema
import pytest
from tokenizers import Tokenizer

from tests.server.mask_probe import CALLS_TEMPLATE, model_write, refusal_of, replies, tool_request

NAMES = ["a", "b", "c", "xa", "xb"]
SCALARS = [None, True, False, 0, 1, 2, 6, -3, 2.5, "", "a", "ab", "xa", "bab"]
PATTERNS = ["^a", "b$", "^x", "a", "^(a|b)*$", "^(?!a)", "(^b|a$)"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
STANDARD = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def random_schema(draw, depth, family=None):
    """Most keywords at one place are about one kind of value, so that they interact."""
    family = family or draw.choice(["scalar", "scalar", "array", "object", "object"])

    def inner():
        return random_schema(draw, depth - 1) if depth else draw.choice([True, False, {"const": 1}])

    def same():
        return random_schema(draw, depth - 1, family)

    def names():
        return draw.sample(NAMES, draw.randrange(1, 3))

    def count():
        return draw.randrange(4)

    makers = {
        "scalar": {
            "type": lambda: draw.sample(TYPES[:5], draw.randrange(1, 4)),
            "enum": lambda: draw.sample([*SCALARS, [1], {"a": 1}], 5),
            "const": lambda: draw.choice(SCALARS),
            **dict.fromkeys(["minimum", "exclusiveMaximum", "minLength", "maxLength"], count),
            "multipleOf": lambda: draw.choice([2, 3]),
            "pattern": lambda: draw.choice(PATTERNS),
        },
        "array": {
            "type": lambda: "array",
            **dict.fromkeys(["minItems", "maxItems"], count),
            **dict.fromkeys(["items", "contains"], inner),
            "prefixItems": lambda: [inner() for _ in range(draw.randrange(1, 3))],
        },
        "object": {
            "type": lambda: "object",
            "required": names,
            "properties": lambda: {name: inner() for name in names()},
            "patternProperties": lambda: {p: inner() for p in draw.sample(PATTERNS, 2)},
            **dict.fromkeys(["additionalProperties", "unevaluatedProperties"], inner),
            "propertyNames": lambda: random_schema(draw, 0, "scalar"),
            **dict.fromkeys(["minProperties", "maxProperties"], count),
            "dependentRequired": lambda: {name: names() for name in names()},
        },
    }[family]
    schema = {key: makers[key]() for key in draw.sample(list(makers), draw.randrange(1, 4))}
    if family == "array" and draw.random() < 0.15:
        schema |= {"uniqueItems": True, "items": {"enum": [0, 1, 1.0, "a", None]}}
    if depth and draw.random() < 0.7:
        key = draw.choice(["allOf", "anyOf", "oneOf", "oneOf", "not", "if", "dependentSchemas"])
        if key == "if":
            schema |= {"if": same(), "then": same(), "else": same()}
        elif key == "dependentSchemas":
            schema[key] = {draw.choice(NAMES): same()}
        else:
            schema[key] = same() if key == "not" else [same() for _ in range(draw.randrange(2, 4))]
    return schema


def random_value(draw, depth=2):
    kind = draw.randrange(3) if depth else 0
    size = draw.randrange(4)
    if kind == 0:
        return draw.choice(SCALARS)
    if kind == 1:
        return [random_value(draw, depth - 1) for _ in range(size)]
    return {name: random_value(draw, depth - 1) for name in draw.sample(NAMES, size)}


def wrapped(schema):
    """Within a standard schema no type is inferred, and `w` keeps the whole satisfiable."""
    return STANDARD | {"type": "object", "properties": {"v": schema, "w": {}}, "maxProperties": 1}


def is_valid(schema, value):
    return jsonschema.Draft202012Validator(schema).is_valid(value)


@pytest.fixture(scope="module")
def cases():
    """Each schema with a few valid values and a few invalid ones."""
    draw = random.Random(1)
    values = [{"v": random_value(draw)} for _ in range(80)]
    made = []
    for _ in range(200):
        schema = wrapped(random_schema(draw, 2))
        fits = jsonschema.Draft202012Validator(schema).is_valid
        judged = [(schema, value, fits(value)) for value in draw.sample(values, 24)]
        made += [c for c in judged if c[2]][:4] + [c for c in judged if not c[2]][:4]
    return made


def test_an_exact_mask_passes_nothing_invalid_and_nearly_all_that_is_valid(troupe, tmp_path, cases):
    ids = model_write(tmp_path, sorted({json.dumps(value) for _, value, _ in cases}))
    ask = {"prompt": "x", "max_tokens": 1, "temperature": 0}
    requests = [
        ask | {"guided_json": schema, "logit_bias": {ids[json.dumps(value)]: 100}}
        for schema, value, _ in cases
    ]
    passed, refused = [], 0
    for (schema, value, fits), reply in zip(
        cases, replies(troupe, tmp_path, requests), strict=True
    ):
        if refusal := refusal_of(reply):
            assert reply["error"]["code"] == "unsupported", (schema, refusal)
            assert 'at "#/properties/v/' in refusal, (schema, refusal)
            refused += 1
        elif fits:
            passed.append(reply["choices"][0]["text"] == json.dumps(value))
        else:
            assert reply["choices"][0]["text"] != json.dumps(value), (schema, value)
    assert refused < 0.4 * len(cases)
    assert len(passed) > 250 and sum(passed) > 0.98 * len(passed)


def test_a_lenient_mask_passes_all_that_is_valid_and_little_else(troupe, tmp_path, cases):
    def call(value):
        return "<tool_call>" + json.dumps({"name": "f", "arguments": value})

    ids = model_write(tmp_path, sorted({call(value) for _, value, _ in cases}))
    requests = [
        tool_request([{"name": "f", "parameters": schema}])
        | {"logit_bias": {ids[call(value)]: 100}, "temperature": 0, "return_token_ids": True}
        for schema, value, _ in cases
    ]
    answers = replies(troupe, tmp_path, requests, "--chat-template", CALLS_TEMPLATE)
    stopped = []
    for (schema, value, fits), reply in zip(cases, answers, strict=True):
        is_passed = reply["choices"][0]["token_ids"] == [ids[call(value)]]
        assert is_passed or not fits, (schema, value)
        stopped += [] if fits else [not is_passed]
    assert len(stopped) > 400 and sum(stopped) > 0.7 * len(stopped)


def test_random_output_under_a_combined_schema_is_valid(troupe, model):
    draw = random.Random(2)
    schemas = [wrapped(random_schema(draw, 2)) for _ in range(200)]
    schemas = [schema | {"required": ["v"]} for schema in schemas]
    token = Tokenizer.from_file(str(model / "tokenizer.json")).token_to_id
    bias = dict.fromkeys(map(token, '",]}[{'), 4) | {token("Ġ"): -3, token("Ċ"): -3}
    ask = {"prompt": "x", "max_tokens": 60, "temperature": 1, "seed": 0, "n": 4, "logit_bias": bias}
    answers = replies(troupe, model, [ask | {"guided_json": schema} for schema in schemas])
    whole = []
    for schema, reply in zip(schemas, answers, strict=True):
        if refusal := refusal_of(reply):
            assert reply["error"]["code"] == "unsupported" or "no text" in refusal, (
                schema,
                refusal,
            )
        choices = reply.get("choices", [])
        whole += [(schema, c["text"]) for c in choices if c["finish_reason"] == "stop"]
    assert [case for case in whole if not is_valid(case[0], json.loads(case[1]))] == []
    assert len(whole) > 300


def random_regex(draw):
    def term(depth):
        atom = draw.choice(["a", "b", "[^a]", ".", r"\w", '"', "é", r"[\\B]", "(?i:b)"])
        if depth and draw.random() < 0.5:
            parts = [term(depth - 1) for _ in "ab"]
            parts[0] = draw.choice(["", "", "^", r"\A"]) + parts[0] + draw.choice(["", "", "", "$"])
            atom = "(" + draw.choice(["", "|"]).join(parts) + ")"
        return atom + draw.choice(["", "", "?", "*", "+?", "{2}", "{,5}", "{1,6}"])

    ahead = draw.choice(["", "", "", "(?=.*b)", "(?!a)", "(?!.*aa)(?=.{2,}$)"])
    return draw.choice(["", "", "(?i)"]) + ahead + term(1) + term(1)


def test_a_regex_passes_a_text_exactly_if_python_matches_it(troupe, tmp_path):
    draw = random.Random(3)
    texts = ["".join(draw.choices('aaabbB"\\é', k=draw.randrange(2, 7))) for _ in range(60)]
    texts = sorted(set(texts))
    # The bias for the end is the lower one, and a penalty keeps the text from coming twice.
    ids = model_write(tmp_path, texts)
    ask = {"prompt": "x", "max_tokens": 2, "temperature": 0, "presence_penalty": 2}
    cases = []
    for regex in (random_regex(draw) for _ in range(120)):
        # ASCII is Troupe's meaning of \w.
        judged = [
            (regex, t, bool(re.fullmatch(regex, t, re.ASCII))) for t in draw.sample(texts, 30)
        ]
        cases += [c for c in judged if c[2]][:3] + [c for c in judged if not c[2]][:3]
    requests = [
        ask | {"guided_regex": regex, "logit_bias": {ids[text]: 100, 256 + len(texts): 99}}
        for regex, text, _ in cases
    ]
    for (regex, text, fits), reply in zip(cases, replies(troupe, tmp_path, requests), strict=True):
        assert not refusal_of(reply) or "no text" in refusal_of(reply), regex
        choice = reply.get("choices", [{}])[0]
        is_passed = choice.get("text") == text and choice["finish_reason"] == "stop"
        assert is_passed == fits, (regex, text)
    assert sum(fits for _, _, fits in cases) > 100

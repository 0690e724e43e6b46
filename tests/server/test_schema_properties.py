"""Seeded schemas against the jsonschema library: a mask lets a text through exactly if it is valid,
and whatever a model writes under the mask is valid."""

import json
import math
import random

import jsonschema
import pytest
from tokenizers import Tokenizer

from tests.server.mask_probe import model_write

NAMES = ["a", "ab", "abc", "b", "", "é", "a/b", 'q"', "🦙", "🦙a", "\n"]
SCALARS = [None, True, 0, 7, 2.5, "", "ab", "é🦙a", []]
LEAVES = [
    True,
    False,
    {"type": "integer"},
    {"type": ["null", "boolean"]},
    {"type": "string", "maxLength": 2},
    {"enum": [7, "ab", {"a": 0, "b": None}]},
]


def object_schema(draw, depth=2):
    def value():
        kind = draw.randrange(8) if depth else None
        if kind == 0:
            return {"anyOf": [object_schema(draw, depth - 1) for _ in range(2)]}
        if kind == 1:
            return {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}
        return object_schema(draw, depth - 1) if kind == 2 else draw.choice(LEAVES)

    names = draw.sample(NAMES, draw.randrange(6))
    # Sorted, so that one order of the required members suits every alternative.
    properties = {name: value() for name in sorted(names)}
    required = draw.sample(names, min(len(names), draw.randrange(3)))
    schema = {"type": "object", "properties": properties}
    schema["required"] = required + ["unlisted"] * (draw.random() < 0.15)
    return schema | {"additionalProperties": draw.choice([False, True, value()])}


def instance(draw, schema, root, depth=0):
    """Usually valid, or nearly."""
    if not isinstance(schema, dict) or depth > 4 or draw.random() < 0.04:
        return draw.choice(SCALARS)
    if "$ref" in schema or "anyOf" in schema:
        return instance(draw, draw.choice(schema.get("anyOf", [root])), root, depth)
    if "items" in schema:
        return [instance(draw, root, root, depth + 2) for _ in range(draw.choice([0, 1, 1, 2, 3]))]
    if "properties" not in schema:
        fits = jsonschema.Draft202012Validator(schema).is_valid
        return draw.choice([each for each in [*SCALARS, {"b": None, "a": 0}] if fits(each)])
    listed, others = schema["properties"], schema["additionalProperties"]
    names = [name for name in listed if draw.random() < 0.6] + draw.sample(NAMES, draw.randrange(2))
    names = sorted({*names, *(name for name in schema["required"] if draw.random() < 0.95)})
    draw.shuffle(names)
    ordered = required_anywhere(root)
    in_order = iter(sorted(set(names) & ordered, key=lambda name: (name == "unlisted", name)))
    names = [next(in_order) if name in ordered else name for name in names]
    return {name: instance(draw, listed.get(name, others), root, depth + 1) for name in names}


def required_anywhere(schema):
    if not isinstance(schema, dict):
        return set()
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", [])]
    inner.append(schema.get("additionalProperties"))
    return set(schema.get("required", [])).union(*map(required_anywhere, inner))


def object_cases(draw):
    for _ in range(120):
        schema = object_schema(draw)
        values = [instance(draw, schema, schema) for _ in range(8)]
        spellings = [{"ensure_ascii": False}, {"indent": 1}, {"separators": (",", ":")}]
        texts = [json.dumps(value, **draw.choice(spellings)) for value in values]
        yield schema, [text for text in texts if text.startswith("{")]


def number_cases(draw):
    for _ in range(120):
        schema = {"type": draw.choice(["number", "number", "integer"])}
        largest = 30 if schema["type"] == "number" else 18  # bounds are exact to 64 bits
        scale = 10.0 ** draw.choice([-20, -7, -1, 0, 1, 2, 5, 17, largest])
        bounds = sorted(
            float(f"{draw.uniform(-9, 9) * scale:.{draw.choice([1, 3, 17])}g}") for _ in "ab"
        )
        bounds[0] = draw.choice([bounds[0], bounds[0], min(0, bounds[1])])
        for names, bound in zip(("Minimum", "Maximum"), bounds, strict=True):
            if name := draw.choice([names.lower(), names.lower(), "exclusive" + names, None]):
                schema[name] = bound
        values = [0.0, *bounds, *(draw.uniform(-10, 10) * scale for _ in range(3))]
        values += [math.nextafter(bound, way) for bound in bounds for way in (-1e99, 1e99)]
        if schema["type"] == "integer":
            values = [int(value) + step for value in values[:4] for step in (-1, 0, 1)]
        yield {"type": "array", "items": schema, "maxItems": 3}, [f"[{v}]" for v in values]


def pattern_cases(draw):
    def term(depth):
        atom = draw.choice(["a", "b", "[ab]", "."])
        if depth and draw.random() < 0.5:
            atom = "(" + draw.choice(["", "|"]).join(term(depth - 1) for _ in "ab") + ")"
        return atom + draw.choice(["", "?", "+", "{2}", "{0,5}", "{1,6}", "{5}", "{2,7}", "{5,}"])

    for _ in range(120):
        schema = {
            "type": "string",
            "pattern": draw.choice(["^", "^", ""]) + term(1) + term(0) + "$",
        }
        lengths = {"minLength": draw.randrange(8), "maxLength": draw.randrange(7, 14)}
        schema |= {name: size for name, size in lengths.items() if draw.random() < 0.25}
        weights = draw.choice([(9, 1), (1, 9), (1, 1)])
        texts = ["".join(draw.choices("ab", weights, k=draw.randrange(15))) for _ in range(8)]
        yield {"type": "array", "items": schema, "maxItems": 2}, [f'["{t}"]' for t in texts]


def is_valid(schema, text):
    return jsonschema.Draft202012Validator(schema).is_valid(json.loads(text))


def or_null(schema):
    """A schema that nothing satisfies is refused, so each gets one value that no case has."""
    moved = json.loads(json.dumps(schema).replace('"#"', '"#/anyOf/0"'))
    return {"prompt": "x", "guided_json": {"anyOf": [moved, {"const": None}]}}


each_kind = pytest.mark.parametrize("make", [object_cases, number_cases, pattern_cases])


@each_kind
def test_a_text_gets_through_exactly_if_it_is_valid(batch, tmp_path, make):
    cases = [(s, t) for s, texts in make(random.Random(1)) for t in texts if len(t.encode()) < 1000]
    ids = model_write(tmp_path, sorted({text for _, text in cases}))
    requests = [
        or_null(schema) | {"max_tokens": 1, "temperature": 0, "logit_bias": {ids[text]: 100}}
        for schema, text in cases
    ]
    verdicts = []
    for (schema, text), reply in zip(cases, batch(tmp_path, requests, "--threads", 1), strict=True):
        verdicts.append(is_valid(schema, text))
        assert (reply["choices"][0]["text"] == text) == verdicts[-1], (schema, text)
    assert min(verdicts.count(True), verdicts.count(False)) > 100


@each_kind
def test_random_output_meets_no_dead_end_and_is_valid(batch, model, make):
    schemas = [schema for schema, _ in make(random.Random(2))]
    token = Tokenizer.from_file(str(model / "tokenizer.json")).token_to_id
    bias = dict.fromkeys(map(token, '",]}'), 3) | {token("n"): -5, token("Ġ"): -3, token("Ċ"): -3}
    sampling = {"max_tokens": 150, "temperature": 1, "seed": 0, "n": 3, "logit_bias": bias}
    replies = batch(model, [or_null(schema) | sampling for schema in schemas], "--threads", 1)
    whole = [
        (schema, choice["text"])
        for schema, reply in zip(schemas, replies, strict=True)
        for choice in reply["choices"]
        if choice["finish_reason"] == "stop" and choice["text"].strip() != "null"
    ]
    assert [case for case in whole if not is_valid(*case)] == [] and len(whole) > 150

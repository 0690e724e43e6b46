"""Schemas that between them use every supported keyword, some as pydantic writes them."""

import datetime
import enum
import uuid
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

Word = Annotated[str, Field(max_length=8)]


class Size(enum.Enum):
    small = "small"
    large = "large"


class Address(BaseModel):
    city: Word
    code: str = Field(pattern=r"^[A-Z]{2}\d{3}$")


class Person(BaseModel):
    """A docstring becomes a description."""

    name: Word
    age: int = Field(ge=0, lt=130)
    home: Address | None = Field(None, description="If known")


class Order(BaseModel):
    id: uuid.UUID
    day: datetime.date
    size: Size
    kind: Literal["sale"]
    price: float = Field(gt=0, le=999.99)


class Tree(BaseModel):
    value: int = Field(ge=-9, le=9)
    left: "Tree | None"


class Mixed(BaseModel):
    pair: tuple[bool, Word]
    scores: dict[str, bool]
    either: int | Word
    anything: dict[str, Any] | None = None


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def text(**keywords):
    return {"type": "string", **keywords}


def listed(items, **keywords):
    return {"type": "array", "items": items, **keywords}


BOOLEAN = {"type": "boolean"}
SHORT = text(maxLength=6)
SCHEMAS = {
    **{model.__name__: model.model_json_schema() for model in (Person, Order, Tree, Mixed)},
    "chinese_keys": record(姓名=SHORT, 年龄={"type": "integer"}, 城市={"enum": ["北京", "上海"]}),
    "chinese_pattern": record(词=text(pattern="^[\u4e00-\u9fa5]{2,4}$")),
    "awkward_keys": record(**{'a"b': BOOLEAN, "\\\n": BOOLEAN, "": BOOLEAN, "🦙": BOOLEAN}),
    "free_string": record(note=text()),
    "any_object": {"type": "object"},
    "optional_members": record(
        closed={"properties": dict.fromkeys("abcde", BOOLEAN), "required": ["c"]},
        open={
            "properties": {"a": BOOLEAN, "ab": {"type": "null"}},
            "additionalProperties": {"enum": [0.5, {"x": 1, "y": [2]}]},
        },
    ),
    "nullable": record(a={"type": ["string", "null"], "maxLength": 4}, b={"type": ["number"]}),
    "mixed_enum": {"enum": [1, 12, 0.1, "1", None, [1, 2], {"a": True}]},
    "integer_ranges": record(
        a={"type": "integer", "exclusiveMinimum": -1000, "maximum": -990},
        b={"type": "integer", "minimum": 2**53, "maximum": 2**53 + 3},
        c={"type": "integer", "multipleOf": 7, "minimum": 1},
    ),
    "number_ranges": record(
        a={"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1e-7},
        b={"type": "number", "minimum": -90, "maximum": 90},
        c={"type": "number", "multipleOf": 0.25, "maximum": 10, "minimum": -10},
    ),
    "lengths": listed(text(minLength=2, maxLength=3), minItems=2, maxItems=4),
    "matrix": listed(listed({"type": "number"}, minItems=2, maxItems=2), maxItems=3, minItems=1),
    "tuple": {"prefixItems": [BOOLEAN, SHORT], "items": False, "minItems": 1},
    "patterns": record(
        searched=text(pattern=r"[a-c]\d", maxLength=7),
        counted=text(pattern=r"^([a-c]{1,6} ?){2,5}$"),
    ),
    "times": record(**{name: text(format=name) for name in ("date-time", "time", "duration")}),
    "addresses": record(**{name: text(format=name) for name in ("ipv4", "ipv6")}),
    "names": record(**{name: text(format=name) for name in ("email", "hostname")}),
    "alike_branches": {"anyOf": [record(a=BOOLEAN, b=SHORT), record(a=BOOLEAN, c={"const": 0})]},
    "root_recursion": record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
    "expression": {
        "allOf": [{"$ref": "#/definitions/sum"}],
        "definitions": {
            "sum": listed({"$ref": "#/definitions/term"}, maxItems=2),
            "term": {"anyOf": [{"$ref": "#/definitions/sum"}, {"enum": ["x", "y"]}]},
        },
    },
    "deep": record(a=record(b=listed(record(c=record(d=BOOLEAN)), minItems=1, maxItems=2))),
}

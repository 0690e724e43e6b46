"""What every client is asked to do, and what the scripted model says to it."""

import json
from typing import Annotated, Literal

from pydantic import BaseModel, Field, HttpUrl

from tests.server.scripted import call

MODEL = "scripted"

QUESTION = "What is the weather in Paris?"
THOUGHT = "A tool knows that."
ANSWER = "It is a warm day."


def weather(city: str) -> str:
    """Gives the weather in a city."""
    return "sunny" if city == "Paris" else "unknown"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: list[str]


class Profile(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    page: HttpUrl
    scores: dict[str, int]


REQUEST = "Describe your pet."
VALUES = {
    "pet": {"kind": "dog", "tricks": ["sit", "roll over"]},
    "page": "https://example.com/rex?size=2#top",
    "scores": {"speed": 7, "charm": 10},
}
PROFILE = Profile(**VALUES)
NEW_REQUEST = "Describe your new pet."
NEW_VALUES = VALUES | {"pet": {"kind": "cat", "lives": 9}, "scores": {}}
# The model would go on with this, so an answer parses only if the server enforced its schema.
CHATTER = " I hope that helps!"

SCRIPT = {
    "": "I was not asked.",
    QUESTION: f"<think>{THOUGHT}</think>" + call("weather", city="Paris"),
    "sunny": ANSWER,
    REQUEST: json.dumps(VALUES) + CHATTER,
    NEW_REQUEST: json.dumps(NEW_VALUES) + CHATTER,
    "final_result": call("final_result", **VALUES),  # pydantic-ai's tool for a typed answer
}

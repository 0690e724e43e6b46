"""Chat requests that between them reach most branches of real templates."""

import json


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def tool(name, description, properties, required):
    parameters = {"type": "object", "properties": properties, "required": required}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def calls(*arguments, content=None, **more):
    made = [
        {"id": f"call0000{i}", "type": "function", "function": {"name": "weather", "arguments": a}}
        for i, a in enumerate(arguments)
    ]
    return say("assistant", content, tool_calls=made, **more)


def result(index, content):
    return say("tool", content, tool_call_id=f"call0000{index}", name="weather")


WEATHER = tool(
    "weather",
    'The "weather" in a <city> & its région',
    {
        "city": {"type": "string", "description": " 城市 name\n"},
        "unit": {"type": "string", "enum": ["°C", "°F"], "default": "°C", "description": "Unit"},
    },
    ["city"],
)
PLAN = tool(
    "plan",
    "Plans a trip.",
    {
        "days": {"type": "integer", "description": "How long", "default": 3},
        "budget": {"type": ["number", "null"], "description": "At most", "maximum": 1e21},
        "ratio": {"type": "number", "description": "Share", "default": 0.1},
        "tags": {"type": "array", "items": {"type": "string"}, "description": "It's optional"},
        "any": {"type": "array", "description": "No items", "nullable": True},
        "stops": {
            "type": "array",
            "description": "Nested",
            "items": {
                "type": "object",
                "properties": {"at": {"type": "string"}, "stay": {"type": "boolean"}},
                "required": ["at"],
            },
        },
        "mode": {
            "description": "Either",
            "oneOf": [{"type": "string", "description": "Name"}, {"type": "object"}],
        },
        "extra": {
            "type": "object",
            "description": "Map",
            "additionalProperties": {"type": "number"},
        },
    },
    ["days"],
)
TOOLS = [WEATHER, PLAN, tool("now", "The time", {}, [])]

SYSTEM = say("system", " Réponds en français.\n")
ASK = say("user", '\u3000东京的天气？ 🌦 "quoted" {{ not a tag }} \\n <s>\n')
ANSWER = say("assistant", "\nIl fait beau. ")
THANKS = say("user", "Danke schön")
TOKYO = {"city": "东京", "unit": "°C"}
THOUGHT = "<think>\nLet me see…\n</think>\n\nSunny."

HISTORIES = [
    [ASK],
    [SYSTEM],
    [SYSTEM, ASK],
    [say("developer", "Be brief. /no_think"), ASK],
    [say("system", "/no_think Be brief."), say("user", "")],
    [ASK, ANSWER],
    [SYSTEM, ASK, ANSWER, THANKS],
    [ASK, THANKS, SYSTEM],
    [say("narrator", "Later"), ASK],
    [ASK, say("assistant", THOUGHT), THANKS, say("assistant", THOUGHT)],
    [ASK, say("assistant", "Sunny.", reasoning_content="Hmm\n", thinking="Hmm")],
    [SYSTEM, ASK, calls(TOKYO), result(0, '{"temp": 21.5}')],
    [ASK, calls(TOKYO, content=""), result(0, "晴れ"), ANSWER, THANKS],
    [ASK, calls(json.dumps(TOKYO)), result(0, "21"), ANSWER, THANKS],
    [ASK, calls(TOKYO, {}, content="Both."), result(0, "a"), result(1, "b")],
    [ASK, calls("{}", "{}"), result(0, "a"), result(1, "b"), ANSWER],
    [ASK, calls({"days": [1, 2.5, None]}, content="", thinking="Why", reasoning_content="Why")],
]
SETTINGS = [
    {},
    {"chat_template_kwargs": {"add_generation_prompt": False}},
    {"tools": TOOLS},
    {
        "tools": [WEATHER],
        "chat_template_kwargs": {
            "enable_thinking": False,
            "reasoning_effort": "high",
            "tools_in_user_message": False,
            "builtin_tools": ["browser", "python", "code_interpreter", "weather"],
        },
    },
]
CONVERSATIONS = [{"messages": history} | setting for history in HISTORIES for setting in SETTINGS]

"""Schemas and tool definitions that other people wrote, with their own valid and invalid values."""

import json

from tests.server.mask_probe import CALLS_TEMPLATE, model_write, refusal_of, replies, tool_request

LONGEST_TOKEN = 1000


def read_all(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]


def pieces_of(value):
    """Distinct pieces of the value's text, each short enough to be a token."""
    text, pieces = json.dumps(value, ensure_ascii=False), []
    while text:
        size = LONGEST_TOKEN
        while len(text[:size].encode()) > LONGEST_TOKEN or (text[:size] in pieces and size > 1):
            size -= 1
        pieces.append(text[:size])
        text = text[size:]
    return pieces


def judge(troupe, folder, cases):
    """Gives each case its refusal, and says of each of its values whether the mask passed it."""
    tests = [(case, test, pieces_of(test["data"])) for case in cases for test in case["tests"]]
    ids = model_write(folder, sorted({p for _, _, pieces in tests for p in pieces if len(p) > 1}))
    end = 256 + len(ids)
    ask = {"prompt": "x", "temperature": 0, "presence_penalty": 2}
    requests = [ask | {"guided_json": case["schema"], "max_tokens": 1} for case in cases]
    for case, _, pieces in tests:
        # The penalty puts a piece that has been written below the end.
        script = [ids.get(piece) or ord(piece) for piece in pieces]
        bias = {token: 100 - i / len(script) for i, token in enumerate(script)} | {end: 98.5}
        requests.append(
            ask | {"guided_json": case["schema"], "max_tokens": len(script) + 1, "logit_bias": bias}
        )
    answers = replies(troupe, folder, requests)
    for case, reply in zip(cases, answers, strict=False):
        case["refusal"] = refusal_of(reply)
    for (_, test, pieces), reply in zip(tests, answers[len(cases) :], strict=True):
        choice = reply.get("choices", [{}])[0]
        test["passed"] = choice.get("finish_reason") == "stop" and choice["text"] == "".join(pieces)


def is_passing(case):
    return not case["refusal"] and all(test["passed"] == test["valid"] for test in case["tests"])


def test_nine_in_ten_pass_and_no_invalid_value_does(troupe, tmp_path, test_data):
    schemas = read_all(test_data / "agents/schemas")
    functions = read_all(test_data / "agents/bfcl")
    suite = [case for cases in read_all(test_data / "agents/suite") for case in cases]
    cases = schemas + functions + [case for case in suite if isinstance(case["schema"], dict)]
    judge(troupe, tmp_path, cases)
    invalid = [test for case in cases for test in case["tests"] if not test["valid"]]
    assert len(invalid) > 300 and [test for test in invalid if test["passed"]] == []
    assert sum(map(is_passing, schemas)) >= 0.9 * len(schemas)
    assert all(map(is_passing, functions))
    for refusal in filter(None, (case["refusal"] for case in cases)):
        assert 'at "#' in refusal or "no text can satisfy it" in refusal


def test_all_of_an_mcp_servers_tools_can_be_required_at_once(troupe, tmp_path, test_data):
    servers = read_all(test_data / "agents/mcp")
    model_write(tmp_path, [])
    requests = [
        tool_request([{"name": t["name"], "parameters": t["inputSchema"], **more} for t in tools])
        for tools in servers
        for more in ({}, {"strict": True})
    ]
    answers = replies(troupe, tmp_path, requests, "--chat-template", CALLS_TEMPLATE)
    assert len(servers) > 30 and list(filter(None, map(refusal_of, answers))) == []

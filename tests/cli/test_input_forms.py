"""Requests and settings are read in the forms that people save them in."""

import json
import os
import time

import pytest

PROMPTS = ["plain", 'a "quoted" ], {bracket\\', "中文 and 🦙", "line\nend \\"]
REQUESTS = [{"prompt": prompt, "max_tokens": 1} for prompt in PROMPTS]
LINES = "".join(json.dumps(request, ensure_ascii=False) + "\n" for request in REQUESTS)
FORMS = {
    "lines": LINES,
    "lines from Windows": LINES.replace("\n", "\r\n"),
    "lines that end with CR": LINES.replace("\n", "\r"),
    "an array on one line": json.dumps(REQUESTS, ensure_ascii=False),
    "an indented array": "\n" + json.dumps(REQUESTS, ensure_ascii=False, indent=2) + "\n\n",
}
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be"]


@pytest.fixture
def tokenize(cli, model):
    def run(data, status=0):
        done = cli("tokenize", model, stdin=data, status=status)
        return [json.loads(line) for line in done.stdout.split("\n")[:-1]]

    return run


def outcomes(replies):
    return [reply["error"]["message"] if "error" in reply else reply["text"] for reply in replies]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_prompts(tokenize, text, encoding):
    assert outcomes(tokenize(("\ufeff" + text).encode(encoding))) == PROMPTS


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_input_may_come_a_byte_at_a_time(start, model, encoding):
    process = start("tokenize", model, bufsize=0)
    for byte in ("\ufeff" + FORMS["an indented array"]).encode(encoding):
        process.stdin.write(bytes([byte]))
        time.sleep(0.001)
    out, _ = process.communicate()
    assert outcomes(map(json.loads, out.splitlines())) == PROMPTS


def test_damage_in_utf_16_fails_only_its_line(tokenize):
    text = '\ufeff{"prompt": "a"}\n{"prompt": "\ud800"}\n{"prompt": "b"}\n'
    data = text.encode("utf-16-le", "surrogatepass") + b"{"
    first, damaged, third, cut = outcomes(tokenize(data, status=1))
    assert (first, third) == ("a", "b")
    assert damaged.startswith("line 2: ") and cut.startswith("line 4: ")


@pytest.mark.parametrize("encoding", ["utf-32", "utf-32-be", "utf-16-le", "utf-16-be"])
def test_other_wide_encodings_are_refused_with_the_way_out(cli, model, encoding):
    done = cli("tokenize", model, stdin=LINES.encode(encoding), status=1)
    assert "line 1" in done.stderr and "iconv" in done.stderr and not done.stdout


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("form", ['{"prompt": "a"}\n\nx\n', '[{"prompt":\n"a"},\nx]'])
def test_each_kind_of_line_end_counts_once(tokenize, form, end):
    _, bad = outcomes(tokenize(form.replace("\n", end), status=1))
    assert "line 3: invalid JSON" in bad


def test_a_bad_element_fails_alone_and_says_where(tokenize):
    text = '[{"prompt": "a"},\n"b, c",\n{"prompt":\n x},\n[1], {"prompt": "d"},\n]\n'
    first, string, invalid, array, last = outcomes(tokenize(text, status=1))
    assert (first, last) == ("a", "d")
    assert string == "element 2, which starts on line 2: expected a JSON object, in braces"
    assert invalid.startswith("element 3, which starts on line 3: invalid JSON")
    assert array.startswith("element 4, which starts on line 5: ")


@pytest.mark.parametrize("rest", ["", ",", ', {"prompt": "b'])
def test_an_array_that_was_cut_short_says_so(tokenize, rest):
    found = outcomes(tokenize('[{"prompt": "a"}' + rest, status=1))
    assert found[0] == "a" and "cut short" in found[-1]


@pytest.mark.parametrize("text", ["", "[]", " [\n]\n", "\ufeff"])
def test_no_requests_get_no_replies(tokenize, text):
    assert tokenize(text) == []


def test_an_array_is_answered_before_it_has_all_been_read(start, model, tmp_path):
    path = tmp_path / "many.json"
    path.write_text(json.dumps(REQUESTS * 50_000))
    with path.open("rb") as file:
        process = start("batch", model, "--max-queue", 16, stdin=file)
        assert "choices" in json.loads(process.stdout.readline())
        assert os.lseek(file.fileno(), 0, os.SEEK_CUR) < path.stat().st_size / 10


def test_a_config_file_may_be_utf_16(cli, model, tmp_path):
    (tmp_path / "settings.json").write_text('{"max_context": 77}\r\n', encoding="utf-16")
    assert "context 77" in cli("batch", model, "--config", "settings.json").stderr


def test_an_envelope_gets_the_same_reply_in_an_envelope(batch, model):
    chat = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 8}
    bodies = [{"prompt": "a", "max_tokens": 8, "temperature": 1, "seed": 2**64 - 1}, chat]
    whole = {"custom_id": "二", "method": "POST", "url": "/v1/chat/completions", "body": chat}
    replies = batch(model, [*bodies, {"custom_id": 1, "body": bodies[0]}, whole])
    bare, wrapped = replies[:2], replies[2:]
    assert [reply["custom_id"] for reply in wrapped] == [1, "二"]
    assert wrapped[0]["id"] != wrapped[1]["id"]
    for expected, reply in zip(bare, wrapped, strict=True):
        assert (reply["error"], reply["response"]["status_code"]) == (None, 200)
        assert reply["response"]["body"]["choices"] == expected["choices"]


def test_a_bad_envelope_keeps_its_custom_id(batch, model):
    body = {"prompt": "a", "max_tokens": 1}
    bad = {
        "body": {"body": "a"},
        "method": {"body": body, "method": "GET"},
        "url": {"body": body, "url": "/v1/embeddings"},
        "temperature": {"body": body, "temperature": 1},
        "top_p": {"body": body | {"top_p": 2}},
        "prompt": {"body": {"prompt": ""}},
    }
    replies = batch(model, [line | {"custom_id": param} for param, line in bad.items()], status=1)
    for param, reply in zip(bad, replies, strict=True):
        assert (reply["custom_id"], reply["response"]["status_code"]) == (param, 400)
        assert reply["response"]["body"]["error"]["param"] == param

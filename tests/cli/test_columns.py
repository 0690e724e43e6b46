"""A line of `batch` may have columns of its own, and takes defaults from flags."""

import json
import random

import pytest

ASK = {"prompt": "a", "max_tokens": 2}


def text_of(reply):
    return reply["choices"][0]["text"]


def test_columns_come_back_with_a_reply_or_an_error(batch, model):
    own = {"id": 7, "custom_id": "c", "prompt_id": None, "response": [1], "metadata": {"a": "é"}}
    own |= {"body": "b", "score": 0.5, "topic": "t"}
    plain, good, bad = batch(model, [ASK, ASK | own, ASK | own | {"top_p": 2}], status=1)
    assert {name: good[name] for name in own} == own == {name: bad[name] for name in own}
    assert good["choices"] == plain["choices"]
    assert bad["error"]["param"] == "top_p"


def test_columns_may_stand_beside_an_envelope(batch, model):
    [reply] = batch(model, [{"custom_id": "c", "label": 1, "response": 2, "body": ASK}])
    assert (reply["custom_id"], reply["label"], reply["input_response"]) == ("c", 1, 2)
    assert reply["response"]["status_code"] == 200


def test_a_name_that_replies_use_gets_a_prefix(batch, model):
    own = {"choices": ["A", "B"], "input_choices": 1, "error": "none"}
    for reply in batch(model, [ASK | own, {"prompt": ""} | own], status=1):
        assert (reply["input_input_choices"], reply["input_choices"]) == (["A", "B"], 1)
        assert reply["input_error"] == "none"


@pytest.mark.parametrize("name", ["temprature", "max_token", "top-p", "Seed", "max_new_tokens"])
def test_a_misspelt_field_is_no_column(batch, model, name):
    for reply in batch(
        model, [ASK | {name: 1, "id": 3}, {"body": ASK, name: 1, "id": 3}], status=1
    ):
        assert reply["id"] == 3
        assert reply.get("response", {"body": reply})["body"]["error"]["param"] == name


def random_value(draw, depth):
    kind = draw.randrange(6 if depth else 4)
    if kind == 0:
        return "".join(draw.choices('{}[]:," \\\n\0é😀', k=draw.randrange(6)))
    if kind < 4:
        return [draw.getrandbits(80), draw.random(), draw.choice([None, True])][kind - 1]
    items = [random_value(draw, depth - 1) for _ in range(draw.randrange(4))]
    return items if kind == 4 else {f'":{i},}}': item for i, item in enumerate(items)}


def test_any_value_comes_back_exactly_and_a_run_resumes_after_it(cli, model, tmp_path):
    draw = random.Random(1)
    columns = [{f'c"{i}:': random_value(draw, 3) for i in range(4)} for _ in range(100)]
    lines = [dict(draw.sample([*ASK.items(), *own.items()], 6)) for own in columns]
    for count in (50, 100):
        text = json.dumps(lines[:count], indent=1, ensure_ascii=False)
        said = cli("batch", model, "--output-file", "out", stdin=text).stderr
    assert "going on after line 50" in said
    replies = map(json.loads, (tmp_path / "out").read_text().split("\n")[:-1])
    for reply, own in zip(replies, columns, strict=True):
        assert {name: reply[name] for name in own} == own


def test_flags_are_defaults_that_a_line_overrides(batch, model):
    fields = {"temperature": 1.5, "top_k": 50, "seed": 2**64 - 1, "max_tokens": 20}
    flags = [word for name, value in fields.items() for word in (f"--{name}", value)]
    lines = [{"prompt": "a"} | own for own in ({}, {"seed": 2}, {"max_completion_tokens": 3})]
    expected = [text_of(reply) for reply in batch(model, [fields | line for line in lines])]
    assert len(set(expected)) == 3
    assert [text_of(reply) for reply in batch(model, lines, *flags)] == expected

    stop = next(letter for letter in expected[0][1:] if letter.isascii() and letter.isalnum())
    lines = [{"prompt": "a", "stop": None}, {"prompt": "a", "stop": []}]
    stopped, whole = batch(model, lines, *flags, "--stop", stop)
    assert (text_of(stopped), text_of(whole)) == (expected[0].partition(stop)[0], expected[0])


def test_a_flag_at_the_end_of_its_range_is_a_valid_default(batch, model):
    [flagged] = batch(model, [ASK], "--repetition-penalty", "0.01")
    [asked] = batch(model, [ASK | {"repetition_penalty": 0.01}])
    assert text_of(flagged) == text_of(asked)


def test_a_stop_that_is_not_utf8_is_refused_at_once(cli, model):
    done = cli("batch", model, "--stop", "\udcff", "--output-file", "out", stdin="", status=2)
    assert "--stop: the text is not UTF-8" in done.stderr

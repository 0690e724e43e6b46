"""What each route answers."""

import json
import shutil

import pytest

from tests.server.client import CHAT, COMPLETIONS, HELLO
from tests.server.conftest import TEMPLATE, THINK_END

SAMPLED = {"temperature": 1, "seed": 5, "max_tokens": 24}


def joined(chunks, part):
    """Each choice's pieces, in the order of their indexes."""
    pieces = {}
    for choice in (choice for chunk in chunks for choice in chunk["choices"]):
        pieces.setdefault(choice["index"], []).extend(part(choice))
    return [pieces[index] for index in range(len(pieces))]


def test_the_server_answers_as_batch_does(server, batch, model):
    bodies = {COMPLETIONS: {"prompt": "Once", "logprobs": 2}, CHAT: {"messages": HELLO, "n": 2}}
    expected = batch(model, [body | SAMPLED for body in bodies.values()])
    for (path, body), reply in zip(bodies.items(), expected, strict=True):
        assert server.get(path, body | SAMPLED)["choices"] == reply["choices"]


@pytest.mark.parametrize("prompt", ["你好", ["a", "bc"], [1, 2, 3], [[1], [2, 3]]])
@pytest.mark.parametrize("echo", [False, True])
def test_a_streamed_completion_joins_to_the_whole(server, prompt, echo):
    body = SAMPLED | {"prompt": prompt, "n": 2, "logprobs": 1, "echo": echo, "stop": ["e", "zz"]}
    whole, chunks = server.get(COMPLETIONS, body)["choices"], server.chunks(COMPLETIONS, body)
    assert len(whole) == (4 if prompt in (["a", "bc"], [[1], [2, 3]]) else 2)
    parts = [lambda c: c["text"], lambda c: filter(None, [c["finish_reason"]])]
    parts += [lambda c, key=key: c["logprobs"][key] for key in whole[0]["logprobs"]]
    for part in parts:
        assert joined(chunks, part) == [list(part(choice)) for choice in whole]


def test_a_chat_stream_starts_with_the_role_and_ends_with_usage_alone(server):
    body = SAMPLED | {"messages": HELLO, "n": 2, "logprobs": True, "top_logprobs": 2}
    whole = server.get(CHAT, body)
    *chunks, last = server.chunks(CHAT, body | {"stream_options": {"include_usage": True}})
    assert last["choices"] == [] and all(chunk["usage"] is None for chunk in chunks)
    assert last["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
    assert {(chunk["id"], chunk["object"]) for chunk in chunks} == {
        (last["id"], "chat.completion.chunk")
    }
    for deltas, entries, choice in zip(
        joined(chunks, lambda c: [c["delta"]]),
        joined(chunks, lambda c: c["logprobs"]["content"]),
        whole["choices"],
        strict=True,
    ):
        assert [delta.get("role") for delta in deltas] == ["assistant"] + [None] * len(deltas[1:])
        assert "".join(delta.get("content", "") for delta in deltas) == choice["message"]["content"]
        assert entries == choice["logprobs"]["content"]
        assert any(entry["token"].startswith("bytes:") for entry in entries)
    assert all("usage" not in chunk for chunk in server.chunks(CHAT, body))


def test_reasoning_has_both_of_its_names_whole_streamed_and_in_batch(serve, batch, model, tmp_path):
    (template := tmp_path / "template").write_text(TEMPLATE + "<think>{# </think> #}")
    server = serve("--chat-template", template)
    body = SAMPLED | {"messages": HELLO, "logit_bias": {THINK_END: -100}, "ignore_eos": True}
    message = server.get(CHAT, body)["choices"][0]["message"]
    deltas = [chunk["choices"][0]["delta"] for chunk in server.chunks(CHAT, body)]
    assert message["reasoning"] == message["reasoning_content"] != ""
    assert "".join(delta.get("reasoning", "") for delta in deltas) == message["reasoning"]
    assert all(delta.get("reasoning") == delta.get("reasoning_content") for delta in deltas)
    [line] = batch(model, [body], "--chat-template", template)
    assert line["choices"][0]["message"] == message


def test_echo_with_no_output_scores_a_prompt(server):
    made = {"prompt": [5, 6], "max_tokens": 3, "logprobs": 0, "return_token_ids": True}
    [choice] = server.get(COMPLETIONS, made)["choices"]
    body = {"prompt": [5, 6, *choice["token_ids"]], "max_tokens": 0, "echo": True, "logprobs": 0}
    reply = server.get(COMPLETIONS, body)
    first, _, *rest = reply["choices"][0]["logprobs"]["token_logprobs"]
    assert (first, rest) == (None, choice["logprobs"]["token_logprobs"])
    assert reply["choices"][0]["text"] == "&'" + choice["text"]
    assert reply["usage"]["completion_tokens"] == 0


def test_usage_reports_cached_tokens(server):
    body = {"prompt": "Cached " * 10, "max_tokens": 1}
    usages = [server.get(COMPLETIONS, body)["usage"] for _ in range(2)]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 64]


def test_defaults_are_the_models_and_the_rest_of_the_context(serve, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    settings = {"temperature": 3.0, "top_k": 5}
    (folder / "generation_config.json").write_text(json.dumps(settings | {"do_sample": True}))
    server = serve("--max-context", 40, model=folder)
    body = {"prompt": "Once", "seed": 1, "ignore_eos": True}
    usual, spelt, greedy = (
        server.get(COMPLETIONS, body | more) for more in ({}, settings, {"temperature": 0})
    )
    assert usual["choices"] == spelt["choices"] != greedy["choices"]
    assert usual["usage"]["total_tokens"] == 40


def test_max_output_caps_every_request(serve):
    server = serve("--max-output", 5)
    for asked, given in ((None, 5), (9, 5), (3, 3)):
        body = {"prompt": "Once", "max_tokens": asked, "ignore_eos": True}
        assert server.get(COMPLETIONS, body)["usage"]["completion_tokens"] == given


def test_one_bad_prompt_fails_its_list_before_the_stream(server):
    body = {"prompt": ["fine", "x" * 40000], "stream": True, "ignore_eos": True}
    assert server.ask(COMPLETIONS, body).error(400)["message"].startswith("prompt[1]")
    server.reaches(queue_requests=0, kv_blocks_held=0)


def test_the_route_of_mii(server):
    body = {"prompts": ["Once", "Twice"], "max_new_tokens": 9, "ignore_eos": True, "seed": 3}
    same = {"prompt": body["prompts"], "max_tokens": 9, "ignore_eos": True, "seed": 3}

    def texts(**more):
        return [choice["text"] for choice in server.get(COMPLETIONS, same | more)["choices"]]

    def generated(**more):
        return [each["generated_text"] for each in server.get("/mii/tiny", body | more)]

    assert server.get("/mii/tiny", body) == [
        {"generated_text": t, "prompt_length": n, "generated_length": 9, "finish_reason": "length"}
        for t, n in zip(texts(temperature=1, top_p=0.9), (4, 5), strict=True)
    ]
    assert generated(do_sample=False) == generated(top_k=1) == texts() != generated()
    assert generated(do_sample=False, return_full_text=True) == texts(echo=True)
    [short] = server.get("/mii/tiny", body | {"prompts": "Once", "max_length": 7})
    assert short["generated_length"] == 3
    [stopped] = server.get("/mii/tiny", {"prompts": "Once", "stop": "e", "seed": 1})
    assert stopped["finish_reason"] == "stop" and "e" not in stopped["generated_text"]


@pytest.mark.parametrize(
    "changes",
    [{"max_length": 4}, {"max_new_tokens": -1}, {"min_new_tokens": 3}, {"stream": True}]
    + [{"prompts": 3}, {"do_sample": 1}],
)
def test_errors_on_that_route_name_its_own_fields(server, changes):
    error = server.ask("/mii/tiny", {"prompts": "Once", "max_new_tokens": 2} | changes).error(400)
    assert [error["param"]] == list(changes)


def test_tokenize_and_back(server):
    tokens = server.get("/tokenize", {"model": "tiny", "prompt": "你 a<|end|>"})
    assert (tokens["count"], tokens["max_model_len"]) == (6, 32768)
    assert server.get("/detokenize", {"tokens": tokens["tokens"]}) == {"prompt": "你 a<|end|>"}
    chat = server.get("/tokenize", {"messages": HELLO})["tokens"]
    assert server.get("/detokenize", {"tokens": chat})["prompt"] == "[user]Hello<|end|>[assistant]"
    for bad in ({}, {"tokens": [999]}, {"tokens": "a"}, {"tokens": [[1]]}):
        assert server.ask("/detokenize", bad).error(400)["param"] == "tokens"
    for name, value in {"prompt": "a", "skip_special_tokens": True}.items():
        for ids in ([], [1]):
            error = server.ask("/detokenize", {"tokens": ids, name: value}).error(400)
            assert error["param"] == name


def test_a_wrong_route_method_or_model_is_named(server):
    assert "/v1" in server.ask("/chat/completions", {}).error(404)["message"]
    assert "POST" in server.ask(CHAT).error(405)["message"]
    assert server.ask(CHAT, {"prompt": "a"}).error(400)["param"] == "messages"
    for path, body in (("/mii/other", {}), ("/v1/models/other", None), (CHAT, {"model": "other"})):
        assert '"tiny"' in server.ask(path, body).error(404)["message"]


def test_metrics_count_what_happened(serve):
    server = serve("--kv-blocks", 8)
    server.get(COMPLETIONS, {"prompt": list("abcd"), "max_tokens": 100, "ignore_eos": True})
    server.reaches(kv_blocks_held=0, output_tokens_total=400, kv_blocks=8)
    figures = server.metrics
    assert figures["preemptions_total"] > 0
    assert figures['time_to_first_token_seconds_bucket{le="+Inf"}'] == 1
    assert figures["request_duration_seconds_count"] == 1
    assert 300 < figures["time_between_tokens_seconds_count"] < 400
    assert figures['rank_state{rank="0",state="ready"}'] == 1
    assert figures['ring_depth{ring="tokenizer to scheduler"}'] == 0


def test_the_page_needs_nothing_from_outside_and_never_parses_output(server):
    page = server.ask("/")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert b"textContent" in page.body
    assert b"innerHTML" not in page.body and b"://" not in page.body


def test_escapes_in_a_path_are_decoded(server):
    assert server.get("/v1/models/t%69ny")["id"] == "tiny"
    assert server.get("/%68ealth")["status"] == "serving"
    server.ask("/health%00x").error(404)
    assert '"a%zz+"' in server.ask("/v1/models/a%zz+").error(404)["message"]

"""The server's part of a vLLM command line."""

from tests.server.client import COMPLETIONS

ASK = {"prompt": "Once", "max_tokens": 12, "ignore_eos": True, "seed": 1}


def text_of(server, **fields):
    return server.get(COMPLETIONS, ASK | fields)["choices"][0]["text"]


def status_with(server, key):
    return server.ask("/v1/models", headers={"Authorization": f"Bearer {key}"}).status


def test_lists_take_several_words(serve):
    server = serve("--served-model-name", "a", "b", "--api-key", "one", "two", "--enforce-eager")
    assert [status_with(server, key) for key in ("one", "two", "a")] == [200, 200, 401]
    server.key = "two"
    assert [it["id"] for it in server.get("/v1/models")["data"]] == ["tiny", "a", "b"]


def test_vllms_variable_guards_the_server_unless_other_keys_do(serve):
    server = serve(variables={"VLLM_API_KEY": "a,b"})
    assert [status_with(server, key) for key in ("a,b", "a")] == [200, 401]
    server = serve("--api-key", "c", variables={"VLLM_API_KEY": "a"})
    assert [status_with(server, key) for key in ("c", "a")] == [200, 401]
    serve(variables={"VLLM_API_KEY": ""}, waits=False).fails("VLLM_API_KEY is empty", status=2)


def test_a_requests_own_top_p_replaces_a_default_of_zero(serve, server):
    narrow = serve("--top-p", 0, "--temperature", 2)
    greedy = text_of(server, temperature=0)
    assert text_of(narrow) == greedy
    assert text_of(narrow, top_p=0.99) == text_of(server, temperature=2, top_p=0.99) != greedy


def test_generation_flags_change_the_defaults_of_requests(serve, server):
    assert text_of(serve("--generation-config", "vllm")) == text_of(server, temperature=1)
    overrides = '{"temperature": 2, "top_k": -1, "min_p": 0.2, "max_new_tokens": 9}'
    changed = serve("--override-generation-config", overrides, "--generation-config", "vllm")
    expected = text_of(server, temperature=2, min_p=0.2, max_tokens=9)
    assert text_of(changed) == expected != text_of(server, max_tokens=9)
    assert text_of(changed, temperature=0) == text_of(server, max_tokens=9)

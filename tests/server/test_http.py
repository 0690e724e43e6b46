"""What every route shares: keys, the model's names, request ids and other sites' pages."""

import base64
import contextlib
import json
import re
import shutil
import subprocess

import pytest

from tests.server.client import CHAT, COMPLETIONS, HELLO, Answer, rest_of
from tests.server.conftest import TEMPLATE

BRIEF = {"prompt": "a", "max_tokens": 1}
KEY = {"Authorization": "Bearer right"}
SAVED = {"Authorization": "Basic " + base64.b64encode(b"anyone:right").decode()}
APP = "https://app.example.com"
LOCAL = "http://localhost:3000"
ALLOW_ORIGIN = "Access-Control-Allow-Origin"


@pytest.fixture(scope="module")
def server(serve_for_module):
    names = ["--name", "first", "--name", "team/second"]
    origins = ["--allowed-origins", json.dumps([APP, "tauri://app"]), "--allowed-origins", LOCAL]
    server = serve_for_module(*names, *origins, "--api-key", "right", "--max-body", "4K")
    server.key = "right"
    return server


def request(server, method, path, headers):
    with contextlib.closing(server.connect()) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())


def preflight(server, origin, names="authorization,content-type,x-stainless-os"):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": names}
    return request(server, "OPTIONS", CHAT, page(origin) | asked)


def page(origin):
    return {"Origin": origin, "Sec-Fetch-Site": "cross-site"}


def cors_headers(answer):
    return [name for name in answer.headers if name.startswith("Access-Control")]


def test_a_key_may_come_in_x_api_key(server):
    for headers, status in [
        ({"x-api-key": "right"}, 200),
        ({"X-Api-Key": "right", "Authorization": "Bearer other"}, 200),
        ({"x-api-key": "other"} | KEY, 200),
        ({"x-api-key": "wrong"}, 401),
        ({"x-api-key": ""}, 401),
        ({"x-api-key": "Bearer right"}, 401),
    ]:
        assert server.ask(COMPLETIONS, BRIEF, headers).status == status, headers


def test_a_trailer_is_not_a_header(server):
    head = b"GET /health HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
    answer = rest_of(server.send(head + b"0\r\nX-Request-Id: late\r\n\r\n"))
    assert answer.startswith(b"HTTP/1.1 200") and b"late" not in answer


@pytest.mark.parametrize("value", [b"\0X-Request-Id", b"a\0X-Request-Id", b"a\r\n \0X-Request-Id"])
def test_a_nul_cannot_turn_a_value_into_a_header(server, value):
    sent = rest_of(server.send(b"GET /health HTTP/1.0\r\nA: %s\r\nforged: b\r\n\r\n" % value))
    assert sent.startswith(b"HTTP/1.1 400 ") and b"forged" not in sent


def test_any_name_is_served_and_replies_give_the_first(server):
    assert [card["id"] for card in server.get("/v1/models")["data"]] == ["first", "team/second"]
    for name in ("first", "team/second"):
        assert server.get(f"/v1/models/{name}")["id"] == name
        assert server.get(COMPLETIONS, BRIEF | {"model": name})["model"] == "first"
        chunks = server.chunks(CHAT, {"model": name, "messages": HELLO, "max_tokens": 1})
        assert {chunk["model"] for chunk in chunks} == {"first"}
        server.get(f"/mii/{name}", {"prompts": "a", "max_new_tokens": 1})
    for path, body in [("/v1/models/team", None), (COMPLETIONS, BRIEF | {"model": "second"})]:
        assert server.ask(path, body).error(404)["code"] == "model_not_found"


def test_a_wrong_method_is_told_the_right_one(server):
    for method, path, allowed in [("DELETE", "/v1/models/first", "GET"), ("OPTIONS", CHAT, "POST")]:
        answer = request(server, method, path, KEY)
        assert allowed in answer.error(405)["message"] and answer.headers["Allow"] == allowed


def test_version_needs_a_key_and_healthz_does_not(server, troupe):
    printed = subprocess.run([troupe, "--version"], capture_output=True, text=True, check=True)
    assert server.get("/version")["version"] in printed.stdout.split()
    assert server.ask("/version", None, {}).status == 401
    answer = server.ask("/healthz", None, {})
    assert (answer.status, answer.body) == (200, b"ok")


def test_tokenizer_info_gives_the_special_tokens_and_the_template_in_use(server, serve, tmp_path):
    info = server.get("/tokenizer_info")
    assert (info["eos_token"], info["chat_template"]) == ("<|end|>", TEMPLATE)
    assert server.ask("/tokenizer_info", None, {}).status == 401
    (tmp_path / "own").write_text(TEMPLATE + '"é"')
    own = serve("--chat-template", tmp_path / "own")
    assert own.get("/tokenizer_info")["chat_template"] == TEMPLATE + '"é"'


def test_tokenizer_info_needs_a_tokenizer(serve, model, tmp_path):
    shutil.copy(model / "config.json", tmp_path)
    server = serve("--random-weights", model=tmp_path)
    assert "no tokenizer.json" in server.ask("/tokenizer_info").error(400)["message"]


def test_a_safe_request_id_is_echoed_and_logged(server):
    for given, body, status in [
        ("job-7_a.b:c", BRIEF, 200),
        ("s" * 128, BRIEF | {"stream": True}, 200),
        ("bad", {}, 400),
        ("large", b" " * 5000, 413),
    ]:
        answer = server.ask(COMPLETIONS, body, KEY | {"X-Request-Id": given})
        assert answer.headers.get_all("X-Request-Id") == [given]
        server.says(rf"POST {COMPLETIONS} {status} \S+ s id={given} ")


def test_any_other_request_gets_a_new_id(server):
    unsafe = ["", "two words", "<unsafe>", "unsafe\xe9", "unsafe\r\n folded", "%n", "u" * 129]
    answers = [server.ask("/v1/models", None, KEY | {"X-Request-Id": given}) for given in unsafe]
    answers += [server.ask("/absent"), server.ask("/v1/models", None, {})]
    ids = [answer.headers["X-Request-Id"] for answer in answers]
    ids += re.findall(r"X-Request-Id: (\S+)", rest_of(server.send(b"\x16 not HTTP")).decode())
    assert len(set(ids)) == len(answers) + 1
    for made in ids:
        assert re.fullmatch("[0-9a-f]{32}", made)
        server.says(f" s id={made}")
    assert "unsafe" not in server.log


def test_each_request_on_a_connection_has_its_own_id(server):
    first = b"GET /health HTTP/1.1\r\nX-Request-Id: mine\r\n\r\n"
    answers = rest_of(server.send(first + b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n"))
    assert [len(each) for each in re.findall(rb"X-Request-Id: (\S+)", answers)] == [4, 32]


@pytest.mark.parametrize("origin", [APP, LOCAL, "tauri://app"])
def test_an_allowed_page_reads_replies_and_errors(server, origin):
    asked = preflight(server, origin)
    assert (asked.status, asked.headers[ALLOW_ORIGIN]) == (204, origin)
    assert asked.headers["Access-Control-Allow-Methods"] == "GET, POST, DELETE"
    assert asked.headers["Access-Control-Allow-Headers"].endswith("content-type,x-stainless-os")
    for body, key, status in [
        (BRIEF, KEY, 200),
        (BRIEF | {"stream": True}, KEY, 200),
        (BRIEF, {}, 401),
        (b" " * 5000, KEY, 413),
    ]:
        answer = server.ask(COMPLETIONS, body, page(origin) | key)
        assert (answer.status, answer.headers[ALLOW_ORIGIN]) == (status, origin)
        assert answer.headers["Vary"] == "Origin"
        assert "X-Request-Id" in answer.headers["Access-Control-Expose-Headers"]
        assert "Access-Control-Allow-Credentials" not in answer.headers


def test_any_other_page_is_refused(server):
    for origin in (APP + ".other.test", APP + ":8443", APP[:-1], "http://app.example.com", "null"):
        for answer in preflight(server, origin), server.ask(COMPLETIONS, BRIEF, page(origin) | KEY):
            assert "--allowed-origins" in answer.error(403)["message"]
            assert cors_headers(answer) == []
        assert cors_headers(server.ask("/v1/models", None, page(origin) | KEY)) == []
    assert "Access-Control-Allow-Headers" not in preflight(server, APP, "<b>").headers


def test_an_allowed_page_cannot_use_the_browsers_saved_password(server):
    assert server.ask(COMPLETIONS, BRIEF, page(APP) | SAVED).error(403)["code"] == "cross_site"
    assert server.ask(COMPLETIONS, BRIEF, {"Sec-Fetch-Site": "same-origin"} | SAVED).status == 200
    assert server.ask("/", None, {"Sec-Fetch-Site": "cross-site"} | SAVED).status == 200


@pytest.mark.parametrize("site", [{}, {"Sec-Fetch-Site": "same-site"}], ids=["plain HTTP", "port"])
def test_a_form_is_refused_where_the_browser_does_not_call_it_cross_site(server, site):
    def status(origin, content_type, key=KEY):
        headers = site | key | {"Origin": origin, "Content-Type": content_type}
        return server.ask(COMPLETIONS, BRIEF, headers).status

    other = "http://other.test"
    assert status(other, "text/plain; application/json") == status(APP, "text/plain", SAVED) == 403
    # The chat page sends JSON, which another page can do only after a preflight.
    assert status(other, "application/json; charset=utf-8", SAVED) == 200
    assert status(APP, "text/plain") == 200


@pytest.mark.parametrize("flags", [[], ["--allowed-origins", "[]"]])
def test_by_default_no_page_is_allowed(serve, flags):
    server = serve(*flags)
    for answer in preflight(server, APP), server.ask(COMPLETIONS, BRIEF, page(APP)):
        assert answer.status == 403 and cors_headers(answer) == []


def test_a_star_allows_any_page_with_a_warning(serve):
    server = serve("--allowed-origins", '["*"]')
    server.says("any site's page may use this server")
    assert preflight(server, APP).headers[ALLOW_ORIGIN] == "*"
    answer = server.ask(COMPLETIONS, BRIEF, page("null"))
    assert (answer.status, answer.headers[ALLOW_ORIGIN]) == (200, "*")


@pytest.mark.parametrize(
    "value", ["example.com", APP + "/", APP + ":443", "https://*.example.com", "[1]", f"[{APP}]"]
)
def test_an_origin_that_no_browser_sends_is_an_error(serve, value):
    log = serve("--allowed-origins", value, waits=False).ends(2).log
    assert "--allowed-origins: " in log and value in log

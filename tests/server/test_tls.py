"""HTTPS, client certificates and a revocation list, from an authority that the test makes."""

import contextlib
import ssl
import subprocess

import pytest

from tests.server.client import COMPLETIONS, rest_of

AUTHORITY = """[ca]
default_ca = own
[own]
database = index
certificate = authority.pem
private_key = authority.key
default_md = sha256
default_crl_days = 1
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")

    def openssl(line):
        subprocess.run(["openssl", *line.split()], cwd=folder, check=True, capture_output=True)

    def issue(name, more):
        new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 1"
        openssl(f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}")

    signed = "-CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE"
    issue("authority", "-nodes -addext keyUsage=keyCertSign,cRLSign")
    issue("stranger", "-nodes")
    issue("server", f"{signed} -addext subjectAltName=IP:127.0.0.1 -passout pass:secret")
    for name in ("good", "revoked"):
        issue(name, f"{signed} -nodes")
    for name, text in {"config": AUTHORITY, "index": "", "password": "secret\n"}.items():
        (folder / name).write_text(text)
    openssl("ca -config config -revoke revoked.pem")
    openssl("ca -config config -gencrl -out list.pem")
    return folder


@pytest.fixture
def flags(files):
    def spell(**changes):
        names = {"cert": "server.pem", "key": "server.key", "password_file": "password"} | changes
        return [f"--tls-{key.replace('_', '-')}={files / name}" for key, name in names.items()]

    return spell


def context(files, name=None):
    made = ssl.create_default_context(cafile=files / "authority.pem")
    if name:
        made.load_cert_chain(files / f"{name}.pem", files / f"{name}.key")
    return made


def test_pipelined_requests_are_all_answered_over_tls(serve, files, flags):
    plain = serve(*flags()).send(b"")
    client = context(files).wrap_socket(plain, server_hostname="127.0.0.1")
    probe = b"GET /health HTTP/1.1\r\nPadding: %s\r\n" % (b"p" * 500)
    client.sendall((probe + b"\r\n") * 300 + probe + b"Connection: close\r\n\r\n")
    assert rest_of(client).count(b"HTTP/1.1 200") == 301


def test_a_stream_goes_over_tls_and_plain_http_does_not(serve, files, flags):
    server = serve(*flags())
    server.tls = context(files)
    body = {"prompt": "Once", "max_tokens": 300, "ignore_eos": True, "logprobs": 20}
    text = "".join(chunk["choices"][0]["text"] for chunk in server.chunks(COMPLETIONS, body))
    assert text == server.get(COMPLETIONS, body)["choices"][0]["text"]
    server.send(b"GET /health HTTP/1.1\r\n\r\n").close()
    server.says("failed at TLS: http request")


def test_unfinished_handshakes_keep_nobody_out(serve, files, flags):
    server = serve(*flags(), "--max-connections", 2, "--client-timeout", 600)
    server.tls = context(files)
    with contextlib.ExitStack() as clients:
        for sent in (b"", b"\x16\x03\x01") * 100:
            clients.enter_context(server.send(sent))
        server.get("/health")
        server.get(COMPLETIONS, {"prompt": "a", "max_tokens": 1})


@pytest.mark.parametrize("rule", [0, 2])
def test_vllms_flags_require_a_certificate_only_if_told_to(serve, files, rule):
    names = {"certfile": "server.pem", "keyfile": "server.key", "ca-certs": "authority.pem"}
    given = [f"--ssl-{flag}={files / name}" for flag, name in names.items()]
    server = serve(*given, "--ssl-cert-reqs", rule, "--tls-password-file", files / "password")
    server.tls = context(files, "good")
    server.get("/health")
    server.tls = context(files)
    with pytest.raises(OSError) if rule else contextlib.nullcontext():
        server.get("/health")


def test_only_a_good_certificate_gets_in(serve, files, flags):
    server = serve(*flags(client_ca="authority.pem", crl="list.pem"))
    server.tls = context(files, "good")
    causes = {"revoked": "certificate revoked", "stranger": "self.signed", None: "did not return"}
    with server.unharmed():
        for name, cause in causes.items():
            with pytest.raises(OSError):
                client = context(files, name).wrap_socket(
                    server.send(b""), server_hostname="127.0.0.1", suppress_ragged_eofs=False
                )
                client.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                rest_of(client)
            server.says(f"failed at TLS: .*{cause}")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cert": "absent"}, "--tls-cert: .*No such file"),
        ({"key": "good.key"}, "--tls-key: .*mismatch"),
        ({"password_file": "config"}, "--tls-key: "),
        ({"crl": "list.pem"}, "--tls-crl needs --tls-client-ca"),
        ({"client_ca": "authority.pem", "crl": "good.pem"}, "--tls-crl: "),
    ],
)
def test_a_bad_file_is_named_at_the_start(serve, flags, changes, words):
    serve(*flags(**changes), waits=False).fails(words, status=2)

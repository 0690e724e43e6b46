"""A `troupe serve` process, and plain ways to ask it things."""

import contextlib
import http.client
import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import openai

from bench.serving import chunks_parse, metrics_parse
from tests.ranks.processes import TIMEOUT_S, Process, wait_for

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"prompt": "Once", "ignore_eos": True, "n": 8, "temperature": 1}


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def error(self, status):
        assert self.status == status, self.body
        assert set(self.json["error"]) == {"message", "type", "param", "code"}
        return self.json["error"]


def rest_of(client):
    with client, client.makefile("rb") as stream:
        return stream.read()


class Server(Process):
    key = None
    tls = None  # a client's context

    @property
    def port(self):
        return int(self.says(r"listening on \S+:(\d+)"))

    def connect(self):
        if self.tls:
            return http.client.HTTPSConnection(
                "127.0.0.1", self.port, context=self.tls, timeout=TIMEOUT_S
            )
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=4 * TIMEOUT_S)

    def begin(self, path, body=None, headers=None):
        """Gives the connection, with the request sent."""
        usual = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection = self.connect()
        method = "GET" if body is None else "POST"
        connection.request(method, path, data, usual if headers is None else headers)
        return connection

    def ask(self, path, body=None, headers=None):
        connection = self.begin(path, body, headers)
        try:
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path, body=None):
        answer = self.ask(path, body)
        assert answer.status == 200, answer.body
        return answer.json

    def chunks(self, path, body):
        answer = self.ask(path, body | {"stream": True})
        assert answer.headers["Content-Type"] == "text/event-stream", answer.body
        return chunks_parse(answer.body)

    def send(self, data):
        """Gives a socket that has sent these very bytes."""
        client = socket.create_connection(("127.0.0.1", self.port), TIMEOUT_S)
        client.sendall(data)
        return client

    @property
    def metrics(self):
        return metrics_parse(self.ask("/metrics").body.decode())

    def reaches(self, **figures):
        wait_for(lambda: figures.items() <= self.metrics.items(), lambda: self.metrics)

    @contextlib.contextmanager
    def unharmed(self):
        """Meanwhile a healthy request is made again and again, and must get the same answer."""
        body = {"prompt": "Healthy", "max_tokens": 200, "ignore_eos": True, "logprobs": 0}
        expected = self.get(COMPLETIONS, body)["choices"]
        is_over = threading.Event()

        def repeat():
            while True:
                assert self.get(COMPLETIONS, body)["choices"] == expected
                if is_over.is_set():
                    return

        with ThreadPoolExecutor(1) as pool:
            repeating = pool.submit(repeat)
            try:
                yield
            finally:
                is_over.set()
            repeating.result()

    def official(self, key="none"):
        http = openai.DefaultHttpxClient(trust_env=False)
        url = f"http://127.0.0.1:{self.port}/v1"
        return openai.OpenAI(base_url=url, api_key=key, max_retries=0, http_client=http)

    def stop(self):
        if self.popen.poll() is None:
            self.popen.terminate()
            self.ends()
        assert not re.search("Sanitizer|runtime error", self.log), self.log

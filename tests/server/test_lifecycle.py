"""From loading to draining: the probes, the log, lost ranks, launchers and many clients."""

import asyncio
import os
import re
import signal
import socket

import pytest

from bench import crowd
from bench.serving import chunks_parse
from tests.cli.test_launchers import one_host
from tests.ranks.processes import wait_for
from tests.server.client import CHAT, COMPLETIONS, ENDLESS, rest_of

LONG = {"prompt": "Once", "max_tokens": 500, "ignore_eos": True, "stream": True}


def probes(server):
    health = server.ask("/health")
    return health.json.get("status", health.status), server.ask("/ready").status


def text_of(response):
    return "".join(chunk["choices"][0]["text"] for chunk in chunks_parse(response.read()))


@pytest.fixture
def listen_flags(address):
    return ["--listen", address, "-v"]


@pytest.fixture
def rank(serve, listen_flags):
    """rank(number, *flags) starts one of two, as srun would."""

    def start(number, *flags):
        variables = {name: str(value) for name, value in one_host("srun", number).items()}
        return serve(*listen_flags, *flags, variables=variables, waits=False)

    return start


def test_under_a_launcher_rank_0_is_alive_while_it_waits_and_alone_serves(rank):
    leader = rank(0)
    assert probes(leader) == ("loading", 503)
    assert "loading" in leader.ask(COMPLETIONS, LONG).error(503)["message"]
    assert "kv_blocks" not in leader.metrics and leader.ask("/healthz").status == 503
    worker = rank(1)
    leader.says("serving ")
    assert probes(leader) == ("serving", 200)
    leader.get(COMPLETIONS, {"prompt": "a", "max_tokens": 2})
    assert leader.metrics['rank_state{rank="1",state="ready"}'] == 1
    leader.stop()
    assert "listening on http" not in worker.ends().log


def test_sigterm_ends_loading(serve, listen_flags):
    server = serve(*listen_flags, "--tensor-parallel", 2, waits=False)
    server.says("waiting on")
    server.signal(signal.SIGTERM)
    assert "serving " not in server.ends(143).log


def test_a_stream_outlives_a_rank(rank):
    server, worker = rank(0), rank(1)
    server.says("serving ")
    expected = text_of(server.begin(COMPLETIONS, LONG).getresponse())
    response = server.begin(COMPLETIONS, LONG).getresponse()
    worker.signal(signal.SIGKILL)
    worker.ends(-signal.SIGKILL)
    wait_for(lambda: probes(server) == ("recovering", 503))
    worker = rank(1)
    assert text_of(response) == expected
    wait_for(lambda: probes(server) == ("serving", 200))
    server.stop()
    worker.ends()


def test_health_and_the_metrics_show_a_lost_replica(rank):
    flags = ("--replicas", 2, "--tensor-parallel", 1)
    server, worker = rank(0, *flags), rank(1, *flags)
    server.says("serving ")
    worker.signal(signal.SIGKILL)
    worker.ends(-signal.SIGKILL)
    wait_for(lambda: probes(server) == ("degraded", 200))
    assert server.get("/health") == {"status": "degraded", "replicas_ready": 1, "replicas": 2}
    server.reaches(replicas_ready=1, replicas=2)
    worker = rank(1, *flags)
    wait_for(lambda: probes(server) == ("serving", 200))
    server.stop()
    worker.ends()


def test_health_fails_once_a_loss_is_final(rank):
    server, worker = rank(0, "--recovery-window", 0), rank(1)
    server.says("serving ")
    response = server.begin(COMPLETIONS, ENDLESS | {"stream": True}).getresponse()
    worker.signal(signal.SIGKILL)
    worker.ends(-signal.SIGKILL)
    assert "rank 1" in chunks_parse(response.read())[-1]["error"]["message"]
    wait_for(lambda: probes(server) == (503, 503))
    assert "rank 1" in server.ask("/health").error(503)["message"]


def test_sigterm_drains(serve):
    server = serve("--isolate", "-v")
    expected = text_of(server.begin(COMPLETIONS, LONG).getresponse())
    os.kill(server.child(0), signal.SIGSTOP)  # so that the answer cannot end too soon
    response = server.begin(COMPLETIONS, LONG).getresponse()
    server.signal(signal.SIGTERM)
    server.says("draining")
    assert probes(server) == ("draining", 503)
    assert "shutting down" in server.ask(COMPLETIONS, LONG).error(503)["message"]
    os.kill(server.child(0), signal.SIGCONT)
    assert text_of(response) == expected
    server.ends(0)


def test_a_request_ends_without_waiting_for_its_step_and_its_blocks_follow_the_step(serve):
    server = serve("--isolate", "-v")
    os.kill(server.child(0), signal.SIGSTOP)
    connection = server.begin(COMPLETIONS, ENDLESS)
    wait_for(lambda: server.metrics["kv_blocks_held"])
    connection.close()
    server.reaches(queue_requests=0, sequences_running=0)
    assert server.metrics["kv_blocks_held"] > 0
    os.kill(server.child(0), signal.SIGCONT)
    server.reaches(**crowd.AT_REST, group_restarts_total=0)


def test_what_outlasts_the_drain_is_told_why(serve):
    server = serve("--drain-timeout", 0.1)
    whole = server.begin(COMPLETIONS, ENDLESS)
    stream = server.begin(COMPLETIONS, ENDLESS | {"stream": True}).getresponse()
    server.reaches(queue_requests=2)
    server.signal(signal.SIGTERM)
    assert "shut down" in chunks_parse(stream.read())[-1]["error"]["message"]
    assert whole.getresponse().status == 503
    server.ends(0)


def test_a_port_that_is_taken_or_a_model_that_is_absent_ends_it(serve, server, tmp_path):
    serve("--port", server.port, waits=False).fails("already in use. Give another")
    serve(model=tmp_path, waits=False).fails("config.json")


def test_the_log_has_a_line_for_each_request_and_nothing_of_the_clients(serve):
    server = serve("--log-file", "log", "--api-key", "hush")
    server.key = "hush"
    server.get(COMPLETIONS, {"prompt": "Secret", "max_tokens": 2})
    server.ask(CHAT, {"messages": [{"role": "Secret"}], "Secret": 1}).error(400)
    server.get("/health")
    rest_of(server.send(b"GET /a%0Aforged%1B%FF?key=Secret HTTP/1.0\r\n\r\n"))
    server.stop()
    lines = re.findall(r"^20\S+ .*127\.0\.0\.1 (.*) [\d.]+ s id=\w+ (.*)$", server.log, re.M)
    assert lines == [
        (f"POST {COMPLETIONS} 200", "prompt=6 cached=0 output=2"),
        (f"POST {CHAT} 400", "invalid"),
        (r"GET /a\x0aforged\x1b\xff 401", "invalid_api_key"),
    ]
    assert "Secret" not in server.log and "hush" not in server.log


def test_a_full_log_is_set_aside_and_the_oldest_goes(serve, tmp_path, reserve_port):
    flags = ("--log-file", tmp_path / "log", "--log-file-size", 450, "--log-files", 2)
    port = reserve_port()
    server = serve(*flags, "--port", port, waits=False)
    wait_for(lambda: any("serving " in path.read_text() for path in tmp_path.iterdir()))
    for number in range(30):
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(b"GET /%d HTTP/1.0\r\n\r\n" % number)
            rest_of(client)
    server.stop()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "log.1", "log.2"]
    texts = [(tmp_path / name).read_text() for name in ("log.2", "log.1", "log")]
    kept = [int(number) for number in re.findall(r"GET /(\d+) 404 .*\n", "".join(texts))]
    assert max(map(len, texts)) <= 450 and 6 < len(kept) < 30
    assert kept == list(range(30 - len(kept), 30))


def test_a_thousand_streams_with_a_third_leaving_and_some_not_reading(serve):
    server = serve(*crowd.FLAGS)
    expected = asyncio.run(crowd.texts_alone(server.port))
    asyncio.run(crowd.wave_run(server.port, expected, seed=0))
    assert server.log.count("over --max-unread") == 100
    assert server.log.count("the client left") >= 167  # those that leave at once

"""How `batch` and `tokenize` read, order, stream and stop."""

import json
import os
import signal

import pytest

SHORT = b'{"prompt": "a", "max_tokens": 1}\n'
ENDLESS = b'{"prompt": "a", "ignore_eos": true, "n": 8}\n'


def replies(done):
    return [json.loads(line) for line in done.stdout.split("\n")[:-1]]


def send(process, data):
    process.stdin.write(data)
    process.stdin.flush()


@pytest.mark.parametrize("max_queue", [1, 3, 1000])
def test_replies_keep_their_order_whatever_the_queue_holds(batch, model, max_queue):
    lengths = [1 + 37 * index % 23 for index in range(60)]
    lines = [
        {"prompt": "a", "max_tokens": length, "ignore_eos": True, "priority": -length}
        for length in lengths
    ]
    answers = batch(model, lines, "--max-queue", max_queue)
    assert [reply["usage"]["completion_tokens"] for reply in answers] == lengths


def test_a_timeout_counts_a_line_s_own_time_and_not_its_wait_for_earlier_lines(batch, model):
    """The first holds the only slot for longer than the second may take."""
    endless = {"prompt": "a" * 20000, "ignore_eos": True, "timeout": 3}
    short = json.loads(SHORT) | {"timeout": 2}
    first, second = batch(model, [endless, short], "--max-batch", 1, status=1)
    assert first["error"]["code"] == "timeout"
    assert second["usage"]["completion_tokens"] == 1


def test_requests_share_steps_and_leave_no_blocks(batch, model, tmp_path):
    lines = [{"prompt": "a", "max_tokens": 200, "ignore_eos": True}] * 8
    batch(model, lines, "--stats", tmp_path / "stats.json")
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert stats["output_tokens"] == 1600
    assert 200 <= stats["steps"] < 1600
    assert stats["kv_blocks_held"] == 0


@pytest.mark.parametrize("command", ["batch", "tokenize"])
class TestInput:
    def test_a_reply_does_not_wait_for_the_next_line(self, start, model, command):
        process = start(command, model)
        send(process, SHORT + SHORT[:9])
        assert "error" not in json.loads(process.stdout.readline())
        send(process, SHORT[9:])
        assert "error" not in json.loads(process.stdout.readline())
        process.stdin.close()
        assert process.wait() == 0

    def test_files_are_read_as_editors_save_them(self, cli, model, tmp_path, command):
        line = SHORT.decode().strip()
        text = f"\ufeff{line}\r\n\r\n \t\n\ufeff{line}\n\n{line}"
        (tmp_path / "in put.jsonl").write_bytes(text.encode())
        assert len(replies(cli(command, model, "in put.jsonl"))) == 3

    def test_a_bad_line_fails_alone_and_says_where(self, cli, model, command):
        bad = {
            b'{"prompt": "a"': "invalid JSON",
            b'{"prompt": "a", "prompt": "b"}': "duplicate",
            b'{"prompt": "a", "seed": 18446744073709551616}': "fits 64 bits",
            b'{"prompt": "a", "seed": -9223372036854775809}': "fits 64 bits",
            '{"prompt": "中文"}'.encode("gbk"): "iconv -f GBK",
            b'{"prompt": "a", "logit_bias": {"xx%s": 1}}' % ("中" * 40).encode(): "not a token id",
            b'{"prompt": ' + b"[" * 100_000: "invalid JSON",
            b"[1]": "JSON object",
            b"\0": "invalid JSON",
            b'{"prompt": "%s"}' % (b"a" * (65 << 20)): "64 MiB",
        }
        done = cli(command, model, stdin=b"\n".join([SHORT, *bad, SHORT]), status=1)
        first, *errors, last = replies(done)
        assert "error" not in first | last
        for number, (reply, words) in enumerate(zip(errors, bad.values(), strict=True), 3):
            assert reply["error"]["message"].startswith(f"line {number}: ")
            assert words in reply["error"]["message"]
        assert "10 requests failed. The first: line 3" in done.stderr

    def test_a_missing_file_is_found_before_the_model_is_fetched(self, cli, command):
        assert "cannot read nope.jsonl" in cli(command, "a/b", "nope.jsonl", status=1).stderr

    def test_a_full_stdout_is_an_error(self, cli, model, command):
        with open("/dev/full", "wb") as full:
            done = cli(command, model, stdin=SHORT, stdout=full, status=1)
        assert "cannot write to stdout" in done.stderr

    def test_a_closed_stdout_is_an_error(self, cli, model, command):
        done = cli(command, model, stdin=SHORT, preexec_fn=lambda: os.close(1), status=1)
        assert "cannot write to stdout" in done.stderr

    def test_losing_the_reader_ends_the_work_quietly(self, start, model, command):
        process = start(command, model, "-q")
        send(process, SHORT + ENDLESS)
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (1, b"")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_work_and_still_writes_stats(start, model, tmp_path, number):
    process = start("batch", model, "--stats", "stats.json")
    send(process, SHORT + ENDLESS)
    process.stdout.readline()
    process.send_signal(number)
    assert (process.wait(), process.stdout.read()) == (128 + number, b"")
    assert json.loads((tmp_path / "stats.json").read_text())["kv_blocks_held"] == 0
    assert process.stderr.read().count(b"interrupted after writing 1 line.") == 1


def test_a_stalled_reader_pauses_the_input_and_ctrl_c_still_works(start, model, tmp_path):
    path = tmp_path / "many.jsonl"
    path.write_bytes(SHORT * 200_000)
    with path.open("rb") as file:
        process = start("batch", model, "--max-queue", 16, stdin=file)
        for _ in range(500):
            process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert os.lseek(file.fileno(), 0, os.SEEK_CUR) < path.stat().st_size / 10


def test_trace_is_chrome_trace_json(batch, model, tmp_path):
    batch(model, [json.loads(SHORT)], "--trace", tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert len(trace) > 1
    assert all("ph" in event for event in trace)

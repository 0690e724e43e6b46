"""`batch --output-file` ends up as if it had never stopped, and leaves other files alone."""

import hashlib
import json
import os
import random
import re
import resource
import shutil
import signal

import pytest

from tests.ranks.processes import wait_for

REQUESTS = [{"prompt": f'say "{i}\\" ', "max_tokens": 3} for i in range(6)]
BAD = {"prompt": "a", "top_p": 2}
ENDLESS = {"prompt": "a", "ignore_eos": True, "n": 8}
QUICK = ("--threads", 1, "--kv-memory", "64M")


def as_lines(requests):
    return "".join(json.dumps(request) + "\n" for request in requests)


def in_envelopes(requests):
    return as_lines({"custom_id": f"r{i}", "body": body} for i, body in enumerate(requests))


def as_array(requests):
    return json.dumps(requests, indent=1)


def meaning(data):
    """Without what differs from run to run."""
    return re.sub(rb'"id": "cmpl-[^"]*"|"created": \d+', b"", data)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def run(cli, model, out):
    def batch(text, *flags, model=model, **options):
        done = cli("batch", model, "--output-file", out.name, *QUICK, *flags, stdin=text, **options)
        assert done.stdout == ""
        return done.stderr

    return batch


@pytest.fixture
def refused(run, out):
    def batch(text, *flags, **options):
        before = out.read_bytes()
        said = run(text, *flags, status=1, **options)
        assert out.read_bytes() == before
        return said

    return batch


@pytest.fixture
def unfinished(start, model, out):
    """A run that has written its first two lines, and waits for more input."""

    def begin(*flags):
        process = start("batch", model, "--output-file", out, *QUICK, *flags)
        process.stdin.write(as_lines(REQUESTS[:2]).encode())
        process.stdin.flush()
        wait_for(lambda: out.exists() and out.read_bytes().count(b"\n") == 2)
        return process

    return begin


def answered(tmp_path):
    return json.loads((tmp_path / "stats.json").read_text())["requests_finished"]


def test_a_line_is_the_usual_reply_after_the_documented_key(run, cli, model, out):
    run(as_lines(REQUESTS))
    printed = cli("batch", model, "--output-file", "-", stdin=as_lines(REQUESTS)).stdout.encode()
    assert meaning(re.sub(rb'"resume_key": "[^"]*", ', b"", out.read_bytes())) == meaning(printed)

    contents = b""
    for path in sorted(model.iterdir()):
        data = path.read_bytes()
        stride = max(len(data) // 256 if path.suffix == ".safetensors" else 0, 4096)
        pieces = b"".join(data[at : at + 4096] for at in range(0, len(data), stride))
        contents += f"{path.name} {len(data)}\n".encode() + pieces
    for request, line in zip(REQUESTS, out.read_text().splitlines(), strict=True):
        parts = contents, json.dumps(request, separators=(",", ":")).encode()
        key = "-".join(hashlib.sha256(part).hexdigest()[:16] for part in parts)
        assert line.startswith(f'{{"resume_key": "{key}", "id"')


@pytest.mark.parametrize("form", [as_lines, as_array, in_envelopes])
def test_a_file_cut_anywhere_is_completed(run, out, tmp_path, form):
    text = form([REQUESTS[0], BAD, *REQUESTS[1:]])
    error = run(text, status=1).splitlines()[-1]
    whole = out.read_bytes()
    ends = [match.end() for match in re.finditer(b"\n", whole)]
    edges = [1, 30, ends[1] - 1, ends[1], ends[2] + 40, len(whole)]
    for size in edges + random.Random(0).sample(range(len(whole)), 3):
        out.write_bytes(whole[:size])
        assert run(text, "--stats", "stats.json", status=1).splitlines()[-1] == error
        kept = max((end for end in ends if end <= size), default=0)
        assert out.read_bytes().startswith(whole[:kept])
        assert meaning(out.read_bytes()) == meaning(whole)
        assert answered(tmp_path) == whole[kept:].count(b'"choices"')


@pytest.mark.parametrize("more", [0, 10, 100])
def test_zeros_that_a_power_cut_left_are_a_torn_line(run, out, more):
    run(as_lines(REQUESTS))
    whole = out.read_bytes()
    out.write_bytes(whole[: whole.index(b"\n") + 1 + more] + bytes(5000))
    run(as_lines(REQUESTS))
    assert meaning(out.read_bytes()) == meaning(whole)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_line_for_a_request_in_flight(
    run, unfinished, out, tmp_path, number
):
    process = unfinished("-q")
    process.stdin.write(as_lines([ENDLESS, REQUESTS[2]]).encode())
    process.stdin.flush()
    process.send_signal(number)
    process.wait()
    assert number == signal.SIGKILL or b"stopped with 2 lines in" in process.stderr.read()
    assert "going on after line 2" in run(as_lines(REQUESTS), "--stats", "stats.json")
    assert (answered(tmp_path), out.read_text().count('"choices"')) == (4, 6)


def test_requests_that_the_engine_failed_are_left_for_the_next_run(run, unfinished, out):
    process = unfinished("--isolate", "--recovery-window", 0, "--verbose")
    lines = (line.decode() for line in process.stderr)
    child = next(filter(None, (re.search(r"process (\d+), CPU\) has started", it) for it in lines)))
    process.stdin.write(as_lines([ENDLESS, BAD]).encode())
    process.stdin.flush()
    os.kill(int(child[1]), signal.SIGKILL)
    assert process.wait() == 1
    assert "line 3 is not answered" in list(lines)[-1]
    assert out.read_text().count("\n") == 2
    run(as_lines(REQUESTS))


def test_a_timeout_while_the_ranks_are_away_is_left_for_the_next_run(start, model, out, address):
    flags = ["--output-file", out, *QUICK, "--tensor-parallel", 2, "--listen", address]
    leader, worker = start("batch", model, *flags), start("worker", model, "--leader", address)
    leader.stdin.write(as_lines(REQUESTS[:1]).encode())
    leader.stdin.flush()
    wait_for(lambda: out.exists() and out.read_bytes().count(b"\n") == 1)
    worker.send_signal(signal.SIGINT)
    next(line for line in leader.stderr if b"Waiting up to" in line)
    leader.stdin.write(as_lines([ENDLESS | {"timeout": 1}]).encode())
    said = leader.communicate()[1].decode()
    assert "line 2 is not answered" in said and "ran out of time" in said
    assert out.read_text().count("\n") == 1


@pytest.mark.parametrize("form", [as_lines, as_array])
def test_an_input_that_was_cut_short_may_come_again_in_full(run, out, form):
    text = form(REQUESTS)
    for _ in range(2):
        run(text[: text.index("3\\")], status=1)
        assert out.read_text().count("\n") == (4 if form is as_lines else 5)
    run(text)
    assert ["choices" in json.loads(line) for line in out.read_text().splitlines()] == [True] * 6


def test_a_full_disk_loses_no_line(run, out):
    run(as_lines(REQUESTS))
    whole = out.read_bytes()
    out.unlink()
    room = len(whole) * 7 // 12
    said = run(
        as_lines(REQUESTS),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert "cannot write out.jsonl" in said and "stopped with 3 lines" in said
    assert meaning(out.read_bytes()) == meaning(b"".join(whole.splitlines(True)[:3]))
    run(as_lines(REQUESTS))
    assert meaning(out.read_bytes()) == meaning(whole)


def test_the_same_job_goes_on_however_it_is_saved_and_wherever_its_model_lies(
    run, model, out, tmp_path
):
    run(as_lines(REQUESTS[:3]).rstrip())
    text = ("\ufeff" + as_array(REQUESTS).replace("\n", "\r\n")).encode("utf-16-le")
    moved = shutil.copytree(model, tmp_path / "moved")
    (moved / "README.md").write_text("Notes")
    run(text, "--stats", "stats.json", "--max-batch", 2, "--quantize", "none", model=moved)
    assert (answered(tmp_path), out.read_text().count("\n")) == (3, 6)


def test_a_reply_that_holds_a_nul_is_read_back(run, out, model):
    nul = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]["Ā"]
    text = as_lines([{"prompt": "a", "max_tokens": 1, "logprobs": 1, "logit_bias": {nul: 100}}])
    run(text)
    assert "\\u0000" in out.read_text()
    assert "going on after line 1" in run(text)


def test_another_input_is_refused(run, refused, out):
    run(as_lines(REQUESTS))
    out.write_bytes(out.read_bytes()[:-9])
    edited = REQUESTS[2] | {"prompt": REQUESTS[2]["prompt"] + " "}
    for requests, words in [
        ([*REQUESTS[:2], edited, *REQUESTS[3:]], "its line 3 does not answer"),
        (REQUESTS[::-1], "its line 1 does not answer"),
        (REQUESTS[1:], "its line 1 does not answer"),
        (REQUESTS[:4], "more lines than the 4 requests of stdin"),
        ([], "more lines than the 0 requests"),
    ]:
        said = refused(as_lines(requests))
        assert "belongs to another input" in said and words in said


def test_another_model_is_refused(run, refused, model, tmp_path):
    from safetensors.numpy import load_file, save_file

    text = as_lines(REQUESTS)
    own = shutil.copytree(model, tmp_path / "own")
    weights = load_file(model / "model.safetensors")
    save_file(weights, own / "model.safetensors")
    run(text, model=own)
    (tmp_path / "other.jinja").write_text("{{ messages }}")
    for flags in (
        ["--quantize", "fp8"],
        ["--dtype", "float16"],
        ["--kv-dtype", "fp8"],
        ["--random-weights"],
        ["--trust-control-tokens"],
        ["--chat-template", "other.jinja"],
        ["--template-vars", '{"a": 1}'],
        ["--model-config", '{"rope_theta": 5}'],
        ["--temperature", 1],
        ["--stop", "a"],
    ):
        assert "another model" in refused(text, *flags, model=own)
    (own / "additional_chat_templates").mkdir()
    for name in ("special_tokens_map.json", "additional_chat_templates/tool_use.jinja"):
        (own / name).write_text("{}")
        assert "another model" in refused(text, model=own)
        (own / name).unlink()
    weights["model.layers.1.self_attn.v_proj.weight"] *= 2
    save_file(weights, own / "model.safetensors")
    assert "another model" in refused(text, model=own)


def test_another_context_is_refused_only_with_longrope(run, refused, longrope, out):
    text = as_lines(REQUESTS)
    run(text)
    run(text, "--max-context", 4000)
    out.unlink()
    run(text, model=longrope)
    assert "another model" in refused(text, "--max-context", 4000, model=longrope)


def test_other_weights_in_the_folder_that_the_config_names_are_refused(
    run, refused, model, tmp_path
):
    own = shutil.copytree(model, tmp_path / "own")
    (own / "w").mkdir()
    weights = (own / "model.safetensors").rename(own / "w/model.safetensors")
    config = json.loads((own / "config.json").read_text())
    config["transformers_weights"] = "w/model.safetensors"
    (own / "config.json").write_text(json.dumps(config))
    run(as_lines(REQUESTS[:1]), model=own)
    data = weights.read_bytes()
    weights.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    assert "another model" in refused(as_lines(REQUESTS), model=own)


def test_a_file_that_batch_did_not_write_is_refused(run, refused, cli, model, out):
    text = as_lines(REQUESTS)
    run(text)
    first, second, *_ = out.read_bytes().splitlines(True)
    for data in (
        b"notes without a line end",
        b"\n",
        bytes(100),
        text.encode(),
        cli("batch", model, stdin=text).stdout.encode(),
        first + b"a note",
        first + bytes(100) + second,
        first[:-20] + second,
    ):
        out.write_bytes(data)
        assert "is not as `troupe batch --output-file` writes them" in refused(text)


def test_the_output_may_have_no_other_use(cli, refused, model, out, tmp_path):
    out.write_text(as_lines(REQUESTS))
    os.link(out, tmp_path / "in.jsonl")
    assert "is also the input" in refused("", "in.jsonl")
    for flag in ("--stats", "--trace"):
        assert f"is also {flag}" in refused("", flag, "./out.jsonl")
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in cli("batch", model, "--output-file", "pipe", status=1).stderr


def test_a_second_run_at_once_is_refused(unfinished, refused):
    process = unfinished()
    assert "another run is writing" in refused(as_lines(REQUESTS))
    process.stdin.close()
    assert process.wait() == 0

"""`run` with a prompt, with a pipe, and as a chat on a terminal."""

import fcntl
import json
import os
import pty
import select
import shutil
import signal
import termios

import pytest

SHORT = ["--max-tokens", 6]
GREEDY = {"max_tokens": 6, "temperature": 0}


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def answer(batch, model):
    """answer(**request) gives the text of `batch`'s reply, as `run` would print it."""

    def ask(**request):
        [choice] = batch(model, [GREEDY | request])[0]["choices"]
        return (choice["message"]["content"] if "message" in choice else choice["text"]) + "\n"

    return ask


def test_a_prompt_goes_through_the_template_unless_raw(cli, model, answer):
    system = {"role": "system", "content": "Be"}
    outputs = [
        cli("run", model, *SHORT, *flags, "--", "-Hi").stdout
        for flags in ([], ["--system", "Be"], ["--raw"])
    ]
    assert len(set(outputs)) == 3
    assert outputs == [
        answer(messages=[user("-Hi")]),
        answer(messages=[system, user("-Hi")]),
        answer(prompt="-Hi"),
    ]


def test_a_model_without_a_template_continues_the_prompt(cli, model, answer, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "tokenizer_config.json").unlink()
    assert cli("run", folder, "Hi", *SHORT).stdout == answer(prompt="Hi")
    assert "has none" in cli("run", folder, "Hi", "--system", "Be", status=2).stderr


def test_a_pipe_is_one_prompt_without_its_last_line_end(cli, model, answer):
    done = cli("run", model, "--raw", *SHORT, stdin="\ufeffone\n二\r\n")
    assert done.stdout == answer(prompt="one\n二")


def test_a_prompt_that_is_not_utf_8_is_refused_before_the_model_is_fetched(cli):
    assert "not UTF-8" in cli("run", "a/b", stdin="中文".encode("gbk"), status=1).stderr


@pytest.mark.parametrize(
    "fields",
    [{"top_k": 3}, {"top_p": 0.3}, {"top_p": 0}, {"min_p": 0.6}, {"stop": "t"}],
    ids=str,
)
def test_sampling_flags_mean_what_request_fields_do(cli, model, answer, fields):
    hot = {"temperature": 2, "seed": 5, "max_tokens": 40}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (hot | fields).items()]
    printed = cli("run", model, "Hi", "--raw", *flags).stdout
    assert printed == answer(prompt="Hi", **hot | fields) != answer(prompt="Hi", **hot)


def test_sampling_defaults_to_the_models_own(cli, model, answer, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    suggested = {"temperature": 2.0, "top_k": 9}
    (folder / "generation_config.json").write_text(json.dumps(suggested | {"do_sample": True}))
    printed = cli("run", folder, "Hi", "--raw", "--seed", 5, *SHORT).stdout
    assert printed == answer(prompt="Hi", seed=5, **suggested) != answer(prompt="Hi")


def test_an_answer_that_is_cut_short_says_why(cli, model):
    raw = ["run", model, "Hi", "--raw"]
    assert "cut short by --max-tokens 6" in cli(*raw, *SHORT).stderr
    assert "context of 16 tokens is full" in cli(*raw, "--max-context", 16).stderr
    assert "cut short" not in cli(*raw, "--stop", "t").stderr


def test_a_prompt_that_is_too_long_is_one_error(cli, model):
    done = cli("run", model, "x" * 99, "--max-context", 16, "-q", status=1)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert "--max-context" in done.stderr


@pytest.fixture
def endless_model(model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "endless")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": None}))
    return folder


def test_the_answer_streams_and_ctrl_c_ends_it(start, endless_model):
    process = start("run", endless_model, "Hi", "-q")
    assert process.stdout.read(1)
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == (b"", 130)


PROMPT = b"\r\x1b[J>  \r\x1b[2C"


class Chat:
    """The program on a terminal, with its answers going to a pipe."""

    def __init__(self, start, *arguments):
        self.terminal, self.device = pty.openpty()
        self.modes = termios.tcgetattr(self.device)
        self.process = start(
            "run",
            *arguments,
            stdin=self.device,
            stderr=self.device,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.set_blocking(self.process.stdout.fileno(), False)
        self.wait_for_prompt()

    def type(self, keys):
        os.write(self.terminal, keys.encode())

    def read_until(self, ending):
        self.screen = b""
        while not self.screen.endswith(ending):
            self.screen += os.read(self.terminal, 4096)

    def wait_for_prompt(self):
        self.read_until((b"\n" + PROMPT, b"\x1b[?2004h" + PROMPT))

    def say(self, keys):
        self.type(keys + "\r")
        self.wait_for_prompt()
        return (self.process.stdout.read() or b"").decode()

    def leave(self, key):
        self.type(key)
        status = self.process.wait()
        assert termios.tcgetattr(self.device) == self.modes
        os.close(self.terminal)
        os.close(self.device)
        return status


@pytest.fixture
def chat(start, environment):
    environment |= {"LC_ALL": "C", "TERM": "xterm", "EDITRC": os.devnull}
    return lambda *arguments: Chat(start, *arguments)


def test_a_chat_remembers_turns_and_edits_chinese_in_any_locale(chat, model, answer):
    talk = chat(model, "--system", "Be", *SHORT)
    messages = [{"role": "system", "content": "Be"}]
    backspace, up = "\x7f", "\x1b[A"
    for keys in (f"你好吗{backspace}", up):
        messages.append(user("你好"))
        reply = talk.say(keys)
        assert reply == answer(messages=messages)
        messages.append({"role": "assistant", "content": reply[:-1]})
    assert talk.leave("\x04") == 0


@pytest.mark.parametrize("line_end", ["\r", "\n", "\r\n"])
@pytest.mark.parametrize("form", ["\x1b[200~{}\x1b[201~", "{}"])
def test_a_pasted_block_is_one_turn(chat, model, answer, form, line_end):
    block = "def f():\n\treturn '你'\n\n/bye\n" + "x" * 1500
    talk = chat(model, *SHORT)
    reply = talk.say(form.format(block.replace("\n", line_end)))
    assert reply == answer(messages=[user(block)]) != answer(messages=[user(block[:8])])
    assert talk.leave("\x04") == 0


def test_commands_clear_the_conversation_and_leave(chat, model, answer):
    talk = chat(model, "--system", "Be", *SHORT)
    first = talk.say("/usr")
    assert first == answer(messages=[{"role": "system", "content": "Be"}, user("/usr")])
    assert talk.say("/help") == ""
    assert b"/clear" in talk.screen
    assert talk.say("/usr") != first
    assert talk.say("/clear ") == ""
    assert talk.say("/usr") == first
    assert talk.leave("/bye\r") == 0


def test_a_chat_forgets_its_oldest_turns_to_fit_and_survives_a_long_line(chat, model, answer):
    talk = chat(model, "--max-context", 64, *SHORT)
    talk.say("a" * 30)
    assert talk.say("b" * 60) == ""
    assert b"error" in talk.screen
    assert talk.say("c" * 30) == answer(messages=[user("c" * 30)])
    assert b"oldest 2 messages are forgotten" in talk.screen
    assert talk.leave("\x04") == 0


def test_ctrl_c_stops_an_answer_and_then_the_chat(chat, endless_model):
    talk = chat(endless_model)
    talk.type("Hi\r")
    while not talk.process.stdout.read():
        os.sched_yield()
    talk.type("\x03")
    talk.wait_for_prompt()
    assert talk.leave("\x03") == 130


def test_lines_typed_during_an_answer_stay_apart(chat, endless_model):
    talk = chat(endless_model, "--max-tokens", 3000)
    # The answer cannot end until its pipe is read.
    fcntl.fcntl(talk.process.stdout, fcntl.F_SETPIPE_SZ, 4096)
    talk.type("Hi\r")
    select.select([talk.process.stdout], [], [])
    talk.type("/help\r/bye\r")
    talk.read_until(b"/bye\r\n")
    os.set_blocking(talk.process.stdout.fileno(), True)
    assert len(talk.process.stdout.read()) > 4096
    assert talk.leave("") == 0


def test_half_a_character_does_not_take_the_next_one_with_it(chat, model, answer):
    """That is what the kernel's backspace leaves of text that is typed during an answer."""
    talk = chat(model, *SHORT)
    os.write(talk.terminal, "你吗".encode()[:-1])
    assert talk.say("好") == answer(messages=[user("你好")]) != answer(messages=[user("你")])
    assert talk.leave("\x04") == 0


def test_a_locale_that_is_not_utf_8_gets_a_warning(chat, environment, model):
    environment["LC_ALL"] = "zh_CN.GBK"
    talk = chat(model)
    assert b"encoding is GBK" in talk.screen
    assert talk.leave("\x04") == 0

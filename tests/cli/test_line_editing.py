"""What a chat's line looks like in a real terminal, which is tmux, with a shell behind it."""

import os
import random
import shlex
import signal
import subprocess
import unicodedata

import pytest

from tests.ranks.processes import wait_for

COLUMNS, ROWS = 21, 6


class Terminal:
    def __init__(self, folder, environment):
        self.options = {"cwd": folder, "env": environment | {"LC_ALL": "C.UTF-8", "PS1": "$ "}}

    def tmux(self, *arguments):
        command = ["tmux", "-S", "socket", "-f", "/dev/null", *map(str, arguments)]
        return subprocess.check_output(command, encoding="utf-8", **self.options)

    def press(self, *keys):
        """Each is a key's name in tmux, or else text."""
        self.tmux("send-keys", "--", *keys)

    def screen(self):
        shown = self.tmux("capture-pane", "-p", ";", "display", "-p", "#{cursor_x} #{cursor_y}")
        *rows, cursor = shown.splitlines()
        return "\n".join(rows).rstrip().split("\n"), tuple(map(int, cursor.split()))

    def shows(self, rows, cursor):
        wait_for(lambda: self.screen() == (rows, cursor), lambda: (self.screen(), rows, cursor))

    def shows_last(self, *rows):
        wait_for(lambda: tuple(self.screen()[0][-len(rows) :]) == rows, self.screen)

    def shows_line(self, text, cursor):
        self.shows(*layout(text, cursor))


def layout(text, cursor):
    """The rows that the line should take from the top of the screen, and the cursor's place."""
    rows, column, places = [""], 0, []
    for character in f"> {text} ":
        width = 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if column + width > COLUMNS:
            rows, column = [*rows, ""], 0
        places.append((column, len(rows) - 1))
        rows[-1] += character
        column += width
    x, y = places[2 + cursor]
    first = max(0, y + 1 - ROWS)
    shown = "\n".join(row.rstrip() for row in rows[first : first + ROWS])
    return shown.rstrip().split("\n"), (x, y - first)


@pytest.fixture
def terminal(troupe, model, environment, tmp_path):
    """At the prompt of a chat with no locale, at the top of the screen. A script started it, and
    says how it ended."""
    chat = [troupe, "run", model, "--devices", "cpu", "-q", "--max-tokens", 1]
    script = f"""LC_ALL=C EDITRC=/dev/null sh -c 'echo $$ >pid; exec "$@" >answers' - \\
        {shlex.join(map(str, chat))}
        echo "status $?"
    """
    (tmp_path / "chat").write_text(script)
    terminal = Terminal(tmp_path, environment | {"HISTFILE": "/dev/null"})
    terminal.tmux("new-session", "-d", "-x", COLUMNS, "-y", ROWS, "bash", "--norc")
    try:
        terminal.press("bash chat", "Enter")
        terminal.shows_last(">")
        terminal.press("C-l")
        terminal.shows_line("", 0)
        yield terminal
    finally:
        terminal.tmux("kill-server")


def test_the_screen_follows_any_edits_of_wide_and_narrow_characters(terminal):
    draw = random.Random(1)
    choices = [*"ab你好世界，一二三", "BSpace", "DC", "Left", "Left", "Right", "Home", "End"]
    text, at = "", 0
    for _ in range(25):
        keys = draw.choices(choices, k=5)
        for key in keys:
            if len(key) == 1:
                text, at = text[:at] + key + text[at:], at + 1
            elif key == "BSpace" and at:
                text, at = text[: at - 1] + text[at:], at - 1
            elif key == "DC":
                text = text[:at] + text[at + 1 :]
            else:
                moves = {"Left": at - 1, "Right": at + 1, "Home": 0, "End": len(text)}
                at = min(max(moves.get(key, at), 0), len(text))
        terminal.press(*keys)
        terminal.shows_line(text, at)
    assert len(layout(text, at)[0]) > 3

    tall = text + "长" * 40
    terminal.press("End", "长" * 40)
    terminal.shows_line(tall, len(tall))
    terminal.press("Home")
    terminal.shows_line(tall, 0)


def test_a_paste_waits_for_enter_and_shows_its_lines(terminal):
    terminal.tmux("set-buffer", "one\n\n你好\n", ";", "paste-buffer", "-p")
    terminal.shows(["> one", "", "你好"], (0, 3))
    terminal.press("BSpace", "!")
    terminal.shows(["> one", "", "你好!"], (5, 2))


def test_words_history_and_the_keys_that_stop(terminal, tmp_path):
    terminal.press("你好 a 世界", "C-Left", "C-w", "PPage")
    terminal.shows_line("你好 世界", 3)

    terminal.press("C-z")
    terminal.shows_last("$")
    terminal.press("fg", "Enter")
    terminal.shows_last("> 你好 世界")
    terminal.press("大", "Enter")
    terminal.shows_last(">")
    terminal.press("Up", "BSpace")
    terminal.shows_last("> 你好 大世")

    terminal.press("C-c")
    terminal.shows_last(">", ">")
    # SIGTERM is for the program alone, and not for the script that waits for it.
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)
    terminal.shows_last("status 143", "$")

"""Streams an answer from Python, through ctypes and nothing else.

    python3 stream.py MODEL_FOLDER "What is the capital of France?"

The loader must be able to find the library: for a build tree, set LD_LIBRARY_PATH to it.

Each class declares its struct only as far as the last field that is used here. Troupe adds fields
only at the end, so the offsets stay right. A struct that the caller fills ends in a block of zeros,
which mean "default". The block must make it at least as large as the struct in troupe.h.
"""

import ctypes as c
import os
import sys
from collections.abc import Generator
from contextlib import closing

TIMEOUT = 9  # in troupe_status
OUTPUT, FINISHED = 2, 3  # in troupe_event_kind


class Error(c.Structure):
    _fields_ = [("status", c.c_int), ("message", c.c_char_p)]


class Options(c.Structure):
    _fields_ = [("size", c.c_size_t), ("model", c.c_char_p), ("zeros", c.c_char * 512)]


class Message(c.Structure):
    _fields_ = [("role", c.c_char_p), ("content", c.c_char_p)]


class Request(c.Structure):
    _fields_ = [
        ("size", c.c_size_t),
        ("user_data", c.c_void_p),
        ("prompt", c.c_char_p),
        ("prompt_size", c.c_size_t),
        ("prompt_tokens", c.c_void_p),
        ("prompt_token_count", c.c_size_t),
        ("messages", c.POINTER(Message)),
        ("message_count", c.c_size_t),
        ("zeros", c.c_char * 512),
    ]


class Output(c.Structure):
    _fields_ = [("text", c.POINTER(c.c_char)), ("text_size", c.c_size_t)]


class Event(c.Structure):
    _fields_ = [
        ("kind", c.c_int),
        ("number", c.c_uint32),
        ("id", c.c_uint64),
        ("user_data", c.c_void_p),
        ("prompt_tokens", c.c_void_p),
        ("prompt_token_count", c.c_size_t),
        ("output", c.POINTER(Output)),
        ("usage", c.c_void_p),
        ("error", c.POINTER(Error)),
    ]


troupe = c.CDLL("libtroupe.so.0")


def call(name: str, *arguments: object) -> None:
    """For the calls whose last argument is an error."""
    error = c.POINTER(Error)()
    if troupe[name](*arguments, c.byref(error)):
        message = error.contents.message.decode(errors="replace")
        troupe.troupe_error_release(error)
        raise RuntimeError(message)


def answer(engine: c.c_void_p, question: str) -> Generator[str, None, None]:
    message = c.pointer(Message(b"user", question.encode()))
    request = Request(size=c.sizeof(Request), messages=message, message_count=1)
    queue = c.c_void_p()
    call("troupe_queue_open", engine, c.byref(queue))
    try:
        call("troupe_submit", queue, c.byref(request), None)
        while True:
            # Other threads run during the wait, but Ctrl-C is only seen between two of them.
            event = c.POINTER(Event)()
            if troupe.troupe_next(queue, c.c_int64(100), c.byref(event)) == TIMEOUT:
                continue
            try:
                if event[0].kind == OUTPUT:
                    output = event[0].output[0]
                    yield output.text[: output.text_size].decode()
                elif event[0].kind == FINISHED and event[0].error:
                    raise RuntimeError(event[0].error[0].message.decode(errors="replace"))
                elif event[0].kind == FINISHED:
                    return
            finally:
                troupe.troupe_event_release(event)
    finally:
        troupe.troupe_queue_close(queue)  # which cancels a request that is still running


def main(folder: str, question: str) -> None:
    engine = c.c_void_p()
    options = Options(size=c.sizeof(Options), model=os.fsencode(folder))
    call("troupe_open", c.byref(options), c.byref(engine))
    try:
        with closing(answer(engine, question)) as pieces:
            for piece in pieces:
                print(piece, end="", flush=True)
        print()
    finally:
        troupe.troupe_close(engine)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: stream.py MODEL_FOLDER QUESTION")
    try:
        main(*sys.argv[1:])
    except RuntimeError as failure:
        sys.exit(f"stream.py: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)

"""Children need nothing from the program that embeds the library but troupe-rank beside it."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.ranks.streams import bits


def rank_program_write(folder, script):
    (folder / "troupe-rank").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "troupe-rank").chmod(0o755)


def test_a_missing_rank_program_is_named(cluster, installation):
    cluster.batch("--isolate").fails(
        f"{installation}/troupe-rank is missing. Install it beside the library"
    )


def test_a_rank_program_that_cannot_run_is_named(cluster, installation):
    (installation / "troupe-rank").touch()
    cluster.batch("--isolate").fails("starting .*/troupe-rank: Permission denied")


def test_a_rank_program_that_exits_at_once_is_named(cluster, installation):
    rank_program_write(installation, "exit 7")
    cluster.batch("--isolate").fails(r"rank 0 \(process \d+, CPU\).*: it exited with status 7")


def test_a_rank_program_that_is_slow_to_start_is_not_taken_for_frozen(
    cluster, installation, build_dir
):
    rank_program_write(installation, f"sleep 2.3; exec '{build_dir}/troupe-rank' \"$@\"")
    cluster.batch("--isolate", "--rank-timeout", 2).ends()


def test_the_rank_program_explains_itself_when_run_by_hand(cluster, build_dir):
    cluster.start(build_dir / "troupe-rank").fails("is started by libtroupe", status=2)


def test_a_host_that_ignores_sigchld_loses_at_most_the_words_on_how_a_child_ended(
    cluster, proxy, in_mid_stream, undisturbed
):
    usual = signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # which the leader inherits
    try:
        leader, worker = in_mid_stream()
    finally:
        signal.signal(signal.SIGCHLD, usual)
    os.kill(leader.child(0), signal.SIGKILL)
    # The kernel removes such a child at once, so the leader may be too late to see the signal.
    leader.says(r"rank 0 \(process \d+, CPU\): (the link closed|it was killed by signal 9)")
    proxy.release()
    assert bits(leader.ends().replies) == undisturbed
    assert leader.stats["group_restarts"] == 1
    worker.ends()


@pytest.mark.unsanitized("Python cannot load TSan's runtime", sanitizer="thread")
def test_a_host_that_reaps_children_does_no_harm(cluster, build_dir, model):
    script = Path(__file__).with_name("reaping_host.py")
    host = cluster.start(sys.executable, script, build_dir / "libtroupe.so", model)
    assert "reaped a rank, and the group formed again" in host.ends().log

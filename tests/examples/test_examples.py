"""The examples run, and do what their comments say."""

import subprocess

from tests.oracle import checkpoints


def run(program, *arguments):
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_hello_answers_its_question(build_dir, default_model):
    assert "Paris" in run(build_dir / "hello", default_model)


def test_the_prompts_that_deadlock_deepspeed_mii_finish_unchanged(build_dir, tmp_path):
    folder = checkpoints.write(tmp_path, checkpoints.TINY | {"max_position_embeddings": 4096})
    *lines, verdict = run(build_dir / "full_pool", folder).splitlines()
    in_turn, at_once = (
        {name: int(value) for name, value in (word.split("=") for word in line.split()[2:])}
        for line in lines
    )

    assert (in_turn["requests_finished"], in_turn["output_tokens"]) == (80, 80 * 256)
    # Each round caches 92 blocks, so the pool's 617 were evicted about twice over.
    assert 617 - 4 <= in_turn["kv_blocks_cached"] <= 617
    assert (at_once["requests_finished"], at_once["output_tokens"]) == (4, 4 * 256)
    assert at_once["preemptions"] > 0 and at_once["recomputed_tokens"] > 0
    assert in_turn["kv_blocks_held"] == at_once["kv_blocks_held"] == 0
    assert verdict == "Every token and logprob is the same as alone."

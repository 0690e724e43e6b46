"""Real NCCL ranks on one GPU agree with one rank to rounding, and with themselves to the bit.

They take the GPU in turns, and an all-reduce among four lasts 27 ms, so the loads are small."""

import json

import pytest

from tests.oracle import checkpoints, scores
from tests.ranks.streams import STREAMS, bits
from tests.ranks.test_tensor_parallel import MODELS, agreement_check, group_of

# With a prompt of 600 tokens, its all-reduces are large enough to be cut into parts.
WIDE = {"num_attention_heads": 8, "hidden_size": 512, "dtype": "bfloat16", "num_hidden_layers": 1}
FLAGS = ("--max-batch", 4, "--collective", "nccl")


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("tied", 2),
        ("biases", 3),
        ("plain", 4),
        ("qwen3", 3),
        ("mistral", 2),
        ("28-heads", 3),
        ("28-heads", 8),
    ],
)
def test_a_group_agrees_with_one_rank(gpu, batch, checkpoint, name, ranks):
    folder = checkpoint(**MODELS[name])
    agreement_check(batch, folder, ranks, [1, 17, 40], *FLAGS, device=gpu, tokens=4)


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_load_and_transport_change_no_bit_in_bfloat16(gpu, batch, checkpoint, tmp_path, ranks):
    folder = checkpoint(**WIDE)
    [prompt] = checkpoints.random_prompts(folder, [600])
    requests = [scores.request(prompt, 12)]
    requests += [stream | {"max_tokens": 12} for stream in (*STREAMS[1:3], STREAMS[4])]

    def run(*flags):
        flags = (*FLAGS, "--stats", tmp_path / "stats.json", "--no-prefix-cache", *flags)
        replies = batch(folder, requests, *flags, devices=group_of(ranks, gpu))
        stats = json.loads((tmp_path / "stats.json").read_text())
        assert stats["group_restarts"] == stats["kv_blocks_held"] == 0
        return replies, stats

    alone, _ = run("--max-batch", 1)
    # All four are admitted, and then outgrow the pool.
    pressed, stats = run("--step-tokens", 256, "--block-size", 4, "--kv-blocks", 166)
    assert bits(pressed) == bits(alone) and stats["preempted_sequences"] > 0
    hosted, stats = run("--collective", "host")
    assert bits(hosted) == bits(alone) and stats["collective"] == "host"

    runs = [scores.from_reply(reply) for reply in alone]
    truth = scores.from_transformers(scores.transformers_load(folder), runs)
    rounded = scores.from_transformers(scores.transformers_load(folder, "bfloat16"), runs)
    ours, theirs = (scores.errors(each, truth, "output_logprobs") for each in (runs, rounded))
    assert ours.mean() < 2 * theirs.mean()


@pytest.mark.parametrize("device", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
def test_a_real_mpirun_starts_ranks_that_meet_through_nccl(cluster, undisturbed):
    mpirun = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2)
    leader = cluster.batch("--devices", "0,0", "--listen", cluster.address, under=mpirun)
    leader.ask(STREAMS)
    assert bits(leader.ends().replies) == undisturbed
    assert leader.stats["collective"] == "nccl" and "that mpirun started" in leader.log

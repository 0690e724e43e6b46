"""Any number of ranks agrees with one to rounding, and with itself to the bit."""

import json

import pytest

from tests.oracle import checkpoints, scores
from tests.oracle.cases import experts, gemma
from tests.ranks.conftest import on_each_device
from tests.ranks.streams import STREAMS, bits

# Sums in another order, and nothing else. This is a tenth of what transformers is allowed.
ROUNDING = 1e-4
QWEN_HEADS = {
    "model_type": "qwen2",
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "hidden_size": 224,
}
# 331 tokens, and an MLP of 136, do not divide by 3; nor does 331 by 2, 4 or 8.
MODELS = {
    "plain": {},
    "tied": {"tie_word_embeddings": True},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "28-heads": QWEN_HEADS,
    "qwen3": {
        "model_type": "qwen3",
        "head_dim": 32,
        "use_sliding_window": True,
        "sliding_window": 9,
        "max_window_layers": 1,
        "rope_parameters": {"rope_type": "yarn", "factor": 4.0},
    },
    "mistral": {"model_type": "mistral", "sliding_window": 9},
    "glm": experts.GLM,
    "gpt-oss": experts.GPT_OSS,
    "gemma4": gemma.GEMMA4_EXPERTS,
}


def group_of(ranks, device="cpu"):
    return ",".join([device] * ranks)


def agreement_check(batch, folder, ranks, lengths, *flags, device="cpu", tokens=12):
    """One rank scores the tokens that the group drew, so a near tie cannot send them apart."""
    flags = ("--threads", 1, *flags)
    prompts = checkpoints.random_prompts(folder, lengths)
    group = group_of(ranks, device)
    runs = scores.from_troupe(batch, folder, prompts, tokens, *flags, devices=group)
    drawn = [run.prompt + run.output for run in runs]
    alone = scores.from_troupe(batch, folder, drawn, 1, *flags, devices=device)
    for run, reference in zip(runs, alone, strict=True):
        assert scores.distances(run.logprobs, reference.prompt_logprobs).max() < ROUNDING
    assert max(runs[-1].logprobs) - min(runs[-1].logprobs) > 1000 * ROUNDING


@pytest.mark.parametrize(
    ("name", "ranks"),
    [(name, ranks) for name in ("plain", "tied", "biases") for ranks in (2, 3, 4)]
    + [("plain", 6), ("qwen3", 2), ("qwen3", 3), ("mistral", 2), ("28-heads", 3), ("28-heads", 8)],
)
def test_a_group_agrees_with_one_rank(batch, checkpoint, name, ranks):
    agreement_check(batch, checkpoint(**MODELS[name]), ranks, [1, 17, 90])


@pytest.mark.parametrize("name", ["glm", "gpt-oss", "gemma4"])
def test_experts_on_two_gpu_ranks_agree_with_one(batch, checkpoint, gpu, name):
    """On the CPU, test_families.py holds each family's ranks to transformers."""
    folder = checkpoint(**MODELS[name])
    agreement_check(batch, folder, 2, [1, 17, 90], "--kv-blocks", 64, "--max-batch", 4, device=gpu)


@pytest.mark.parametrize(
    ("name", "ranks"), [("biases", 2), ("biases", 3), ("biases", 4), ("gpt-oss", 3), ("gemma4", 2)]
)
def test_random_weights_are_the_same_model_on_any_number_of_ranks(
    batch, checkpoint, tmp_path, name, ranks
):
    config = checkpoint(**MODELS[name]) / "config.json"
    for source in (config, config.with_name("tokenizer.json")):
        (tmp_path / source.name).write_bytes(source.read_bytes())
    agreement_check(batch, tmp_path, ranks, [1, 17, 90], "--random-weights")


def test_all_reduces_longer_than_a_frame_agree_with_one_rank(batch, checkpoint):
    """A frame holds 2**18 values, and 16 rows of these logits are more."""
    agreement_check(batch, checkpoint(vocab_size=40001), 3, [90])


@on_each_device
def test_prompts_of_512_1024_and_1536_tokens_pass_at_two_ranks(batch, model, device):
    """One after another, in a pool that cannot hold two of the longer ones."""
    flags = ("--max-queue", 1, "--kv-blocks", 100)
    agreement_check(batch, model, 2, [512, 1024, 1536], *flags, device=device)


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("plain", 2),
        ("biases", 3),
        ("tied", 4),
        ("qwen3", 2),
        ("28-heads", 3),
        ("28-heads", 8),
        ("gemma4", 3),
    ],
)
def test_batching_chunking_and_preemption_change_no_bit(batch, checkpoint, tmp_path, name, ranks):
    def run(*flags):
        path = tmp_path / "stats.json"
        flags = ("--threads", 1, "--stats", path, *flags)
        replies = batch(checkpoint(**MODELS[name]), STREAMS, *flags, devices=group_of(ranks))
        stats = json.loads(path.read_text())
        assert stats["group_restarts"] == stats["kv_blocks_held"] == stats["swap_blocks_held"] == 0
        assert stats["collective"] == "host"
        return bits(replies), stats

    alone, alone_stats = run("--max-batch", 1, "--no-prefix-cache")
    together, stats = run()
    assert together == alone and stats["steps"] < alone_stats["steps"] / 2
    chunked, stats = run("--step-tokens", 7, "--threads", 2)
    assert chunked == alone and stats["steps"] >= stats["computed_tokens"] / 7
    for way in ("recompute", "swap"):
        pool = ("--block-size", 4, "--kv-blocks", 30, "--swap-memory", "4M", "--no-prefix-cache")
        preempted, stats = run(*pool, "--preempt", way)
        assert preempted == alone and stats["preempted_sequences"] > 1
        assert (stats["swapped_blocks"] > 0) == (way == "swap")
        assert (stats["recomputed_tokens"] > 0) == (way == "recompute")


@on_each_device
def test_an_isolated_rank_gives_the_bits_of_one_in_the_process(batch, model, cluster, device):
    leader = cluster.batch("--isolate")
    leader.ask(STREAMS)
    assert leader.child(0)
    assert bits(leader.ends().replies) == bits(batch(model, STREAMS, devices=device))

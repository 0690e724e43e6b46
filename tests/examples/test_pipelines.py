"""The two pipelines give what the same requests give one by one."""

import pytest

from tests.examples.test_examples import TEMPLATE, finish, on_the_cpu, user  # noqa: F401
from tests.oracle import checkpoints

INSTRUCTION = "\n\nSummarise the text above in one sentence."
REVIEW = "Does that answer the question? Say Yes or No."


def model_write(folder, **changes):
    checkpoints.write(folder, checkpoints.TINY | {"max_position_embeddings": 4096} | changes)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return model_write(tmp_path_factory.mktemp("model"), num_hidden_layers=1, eos_token_id=None)


@pytest.fixture
def answers(batch):
    """As C strings, which end at a NUL."""

    def ask(folder, conversations, **fields):
        replies = batch(folder, [{"messages": turns} | fields for turns in conversations])
        return [reply["choices"][0]["message"]["content"].split("\0")[0] for reply in replies]

    return ask


def test_summarise_merges_every_piece_in_order(build_dir, model, answers, tmp_path):
    def summaries(texts):
        return answers(model, [[user(text + INSTRUCTION)] for text in texts], max_tokens=60)

    # The first two end at a space, and the next would end inside a character.
    pieces = ["x" * 1990 + " ", "y" * 1500 + " ", "文" * 666]
    pieces += [f"问{number} ".ljust(1997, chr(ord("a") + number)) + "\n" for number in range(18)]
    (tmp_path / "long.txt").write_text("".join(pieces), encoding="utf-8")
    done = finish(build_dir / "summarise", model, tmp_path / "long.txt")

    notes, merges = [], 0
    for summary in summaries(pieces):
        notes.append(summary + "\n")
        if len("".join(notes).encode()) > 2000:
            notes, merges = [summaries(["".join(notes)])[0] + "\n"], merges + 1
    assert merges > 0 and len(notes) > 1
    assert done.stdout == summaries(["".join(notes)])[0] + "\n"


@pytest.mark.parametrize(
    "contents, words",
    [(b"", "empty"), ("text".encode("utf-16"), "NUL"), (b"caf\xe9 au lait", "UTF-8")],
)
def test_summarise_says_what_is_wrong_with_a_file(build_dir, model, tmp_path, contents, words):
    (tmp_path / "file").write_bytes(contents)
    done = finish(build_dir / "summarise", model, tmp_path / "file", status=1)
    assert words in done.stderr and not done.stdout


def test_review_routes_each_draft_by_its_verdict(build_dir, model, answers, tmp_path):
    reviewer = model_write(tmp_path)
    questions = [f"Question {number}?" for number in range(40)]
    asked = [[user(question)] for question in questions]
    drafts = answers(model, asked, max_tokens=40)
    rewrites = answers(reviewer, asked, max_tokens=40)
    reviews = [
        [user(question), {"role": "assistant", "content": draft}, user(REVIEW)]
        for question, draft in zip(questions, drafts, strict=True)
    ]
    verdicts = answers(reviewer, reviews, structured_outputs={"choice": ["Yes", "No"]})
    assert set(verdicts) == {"Yes", "No"}

    expected = [
        f"Q: {question}\nA "
        + (f"(accepted): {draft}\n" if verdict == "Yes" else f"(rewritten): {rewrite}\n")
        for question, draft, verdict, rewrite in zip(
            questions, drafts, verdicts, rewrites, strict=True
        )
    ]
    printed = finish(build_dir / "review", model, reviewer, *questions).stdout
    assert all(answer in printed for answer in expected)
    assert len(printed) == sum(map(len, expected))

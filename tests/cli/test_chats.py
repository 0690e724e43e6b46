"""--chat-template and --trust-control-tokens."""

import json
import shutil

import pytest
from tokenizers import Tokenizer

END = 330


def chat(content):
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 1}


@pytest.fixture
def tokenize(cli):
    def run(folder, request, *flags):
        return json.loads(cli("tokenize", folder, *flags, stdin=json.dumps(request)).stdout)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_given_template_replaces_the_models(tokenize, model, tmp_path, encoding):
    template = "{% for m in messages %}\r\n问 {{ m.content }}<|end|>{% endfor %}\r\n"
    (tmp_path / "mine.jinja").write_bytes(template.encode(encoding))
    prompt = tokenize(model, chat("<|end|>"), "--chat-template", "mine.jinja")
    assert prompt["text"] == "问 <|end|><|end|>"
    assert prompt["tokens"].count(END) == 1


def test_an_engine_takes_both_flags(batch, model, tmp_path):
    (tmp_path / "mine.jinja").write_text("{{ messages[0].content }}")
    flags = ("--chat-template", tmp_path / "mine.jinja", "--trust-control-tokens")
    [reply] = batch(model, [chat("<|end|>") | {"return_token_ids": True}], *flags)
    assert reply["choices"][0]["prompt_token_ids"] == [END]


@pytest.mark.parametrize("command", ["tokenize", "batch"])
@pytest.mark.parametrize(
    ("template", "words"),
    [(None, "cannot read"), (b"\n", "empty"), (b"fine\n {% if %}", "line 2"), (b"text\0", "NUL")],
)
def test_a_bad_template_is_refused_at_once(cli, model, tmp_path, command, template, words):
    if template:
        (tmp_path / "mine.jinja").write_bytes(template)
    done = cli(command, model, "--chat-template", "mine.jinja", status=2)
    assert "--chat-template" in done.stderr and words in done.stderr


def test_the_models_own_role_markers_stay_guarded(tokenize, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["[user]"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (tmp_path / "mine.jinja").write_text("{{ messages[0].content }}")
    prompt = tokenize(folder, chat("[user]"), "--chat-template", "mine.jinja")
    assert len(prompt["tokens"]) == len("[user]")


def test_trusting_gives_the_tokens_of_the_rendered_text(tokenize, model):
    request = chat("a<|end|>[system]b")
    assert tokenize(model, request)["tokens"].count(END) == 1
    trusted = tokenize(model, request, "--trust-control-tokens")
    oracle = Tokenizer.from_file(str(model / "tokenizer.json"))
    assert trusted["tokens"] == oracle.encode(trusted["text"], add_special_tokens=False).ids
    assert trusted["tokens"].count(END) == 2


def test_a_multimodal_release_chats_in_text_and_ends_at_its_turn_s_end(batch, model, tmp_path):
    """As in Gemma 3, the outer config names the end token, and the processor has the template."""
    text = {"model_type": "gemma3_text", "vocab_size": 336, "num_hidden_layers": 2}
    text |= {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16}
    config = {"architectures": ["Gemma3ForConditionalGeneration"], "model_type": "gemma3"}
    config |= {"text_config": text, "vision_config": {}, "eos_token_id": [1, END]}
    template = "{% for m in messages %}{{ m.content[0].text }}<|end|>{% endfor %}"
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    shutil.copy(model / "tokenizer.json", tmp_path)
    ending = {"max_tokens": 9, "logit_bias": {END: 100}, "return_token_ids": True}
    picture = chat([{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {}}])
    flags = ("--random-weights", "--max-context", 64)
    answer, refusal = batch(tmp_path, [chat("Hi") | ending, picture], *flags, status=1)
    [choice] = answer["choices"]
    assert choice["prompt_token_ids"][2:] == choice["token_ids"] == [END]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("stop", "")
    assert "only text" in refusal["error"]["message"]
